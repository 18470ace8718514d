//! How a distance follows a norm.

use super::gower::Column;

/// A measure of two points that filters can bound.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Norm {
    L1,
    L2,
    Max,
    /// The negative of the dot product.
    Dot,
    /// The number of unequal columns.
    Mismatch,
    /// A sum over numbers, categories and missing values: see [`super::gower`].
    Mixed,
    /// L2 over the columns that neither point lacks: see [`super::incomplete`].
    Shared,
}

impl Norm {
    /// Whether the distance to a box bounds the distance to the points in it.
    pub fn has_boxes(self) -> bool {
        matches!(self, Self::L1 | Self::L2 | Self::Max | Self::Mixed | Self::Shared)
    }

    /// Whether points may hold NaN, which stands for a missing value.
    pub fn allows_nan(self) -> bool {
        matches!(self, Self::Mixed | Self::Shared)
    }
}

/// What point stands for a row, and what function of the norm the distance is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// The row itself; the norm.
    Plain,
    /// The row itself; the norm's square.
    Squared,
    /// The row at unit length; half the chord's square.
    Direction,
    /// Latitude and longitude on the unit sphere; the chord's arc.
    Globe,
}

#[derive(Clone, Debug)]
pub struct Geometry {
    pub norm: Norm,
    pub shape: Shape,
    /// A factor for each column, or none.
    pub stretch: Vec<f64>,
    /// With `span` as [`Geometry::span`] gives it: `norm <= span <= distortion * norm`. It may be
    /// infinite.
    pub distortion: f64,
    /// Units of the norm per unit of distance.
    pub unit: f64,
    /// The sphere of [`Shape::Globe`].
    pub sphere: Sphere,
    /// The columns of [`Norm::Mixed`], with weights that sum to one.
    pub columns: Vec<Column>,
    /// Per column its period, or infinity, padded to whole vectors. Empty if none wraps around.
    pub periods: Vec<f64>,
    /// Under [`Norm::Shared`], a value that means the same as NaN.
    pub missing: f64,
}

/// The units of places, and of the distances between them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sphere {
    /// Radians per unit of latitude or longitude.
    pub angle: f64,
    pub radius: f64,
}

impl Sphere {
    /// Places and distances in radians.
    pub const UNIT: Self = Self { angle: 1.0, radius: 1.0 };

    /// The length of the arc between two (latitude, longitude) places, by the haversine formula.
    pub fn arc(self, a: [f64; 2], b: [f64; 2]) -> f64 {
        let [north, east] = [0, 1].map(|at| libm::sin((a[at] - b[at]) * self.angle / 2.0));
        let cosines = libm::cos(a[0] * self.angle) * libm::cos(b[0] * self.angle);
        let half_chord_squared = north * north + cosines * (east * east);
        2.0 * libm::asin(half_chord_squared.clamp(0.0, 1.0).sqrt()) * self.radius
    }

    /// A place as a point on the unit sphere.
    #[inline(always)]
    pub fn point(self, place: [f64; 2]) -> [f64; 3] {
        let [(z, width), (y, x)] = place.map(|angle| libm::sincos(angle * self.angle));
        [width * x, width * y, z]
    }

    /// The distance between two such points whose places are `arc` apart.
    #[inline(always)]
    fn chord(self, arc: f64) -> f64 {
        let angle = arc / self.radius;
        if angle >= std::f64::consts::PI { 2.0 } else { 2.0 * libm::sin(angle / 2.0) }
    }
}

impl Geometry {
    pub fn new(norm: Norm, shape: Shape) -> Self {
        Self {
            norm,
            shape,
            stretch: Vec::new(),
            distortion: 1.0,
            unit: 1.0,
            sphere: Sphere::UNIT,
            columns: Vec::new(),
            periods: Vec::new(),
            missing: f64::NAN,
        }
    }

    /// The Minkowski distance of order `p`, through the nearest norm that has filters.
    pub fn minkowski(p: f64, dim: usize) -> Self {
        let (norm, order) = match p {
            ..1.4 => (Norm::L1, 1.0),
            ..=4.0 => (Norm::L2, 2.0),
            _ => (Norm::Max, f64::INFINITY),
        };
        let ratio = libm::pow(dim as f64, 1.0 / p - 1.0 / order);
        let (distortion, unit) = (ratio.max(1.0 / ratio), (1.0 / ratio).max(1.0));
        Self { distortion, unit, ..Self::new(norm, Shape::Plain) }
    }

    /// Whether the distance grows with a Euclidean distance between points that stand for the rows.
    pub fn is_euclidean(&self) -> bool {
        self.norm == Norm::L2
            && !self.is_periodic()
            && (self.shape != Shape::Plain || self.distortion == 1.0)
    }

    /// Whether the straightened distance obeys the triangle inequality, whatever was declared.
    pub fn has_triangles(&self) -> bool {
        self.is_euclidean() || (self.norm, self.shape) == (Norm::L2, Shape::Squared)
    }

    /// Whether filters must keep points as floats, since no code follows the norm.
    pub fn needs_floats(&self) -> bool {
        self.norm.allows_nan() || self.is_periodic()
    }

    #[inline(always)]
    pub fn is_periodic(&self) -> bool {
        !self.periods.is_empty()
    }

    /// A distance in the units of the norm.
    #[inline(always)]
    pub fn span(&self, distance: f64) -> f64 {
        self.straighten(distance) * self.unit
    }

    /// Undoes the shape's function. For squares and cosines, this restores the triangle inequality.
    #[inline(always)]
    pub fn straighten(&self, distance: f64) -> f64 {
        match self.shape {
            Shape::Plain => distance,
            Shape::Squared => distance.sqrt(),
            Shape::Direction => (2.0 * distance).sqrt(),
            Shape::Globe => self.sphere.chord(distance),
        }
    }
}
