"""Match misspelt names to a list, by the cosine distance between their trigrams' TF-IDF."""

import knnkit
from sklearn.feature_extraction.text import TfidfVectorizer

countries = [
    *("Australia", "Austria", "Bosnia and Herzegovina", "Colombia", "Dominica"),
    *("Dominican Republic", "Equatorial Guinea", "Guinea", "Kyrgyzstan", "Liechtenstein"),
    *("Netherlands", "New Zealand", "Papua New Guinea", "Philippines", "Slovakia", "Slovenia"),
    *("Switzerland", "Trinidad and Tobago", "United Arab Emirates", "United Kingdom"),
]
typed = ["Phillipines", "the netherlands", "Lichtenstein", "Bosnia-Herzegowina", "Columbia", "Mars"]

trigrams = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3))
index = knnkit.Index(trigrams.fit_transform(countries), metric="cosine", keys=countries)

# The best match of each name, or none if even that one is far off.
matches = index.search_radius(trigrams.transform(typed), radius=0.5, k=1)
for name, (distances, indices) in zip(typed, matches, strict=True):
    match = f"{index.keys[indices[0]]} ({distances[0]:.2f})" if len(indices) else "no match"
    print(f"{name:20} {match}")
