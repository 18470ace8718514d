"""Time knnkit beside its peers, check the answers, and print the ratios."""

import argparse
import dataclasses
import json
import re
import statistics
import sys

import harness


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pattern",
        nargs="?",
        default="^(?!sweep|curve)",
        help="a regular expression for rows",
    )
    parser.add_argument("--list", action="store_true", help="print the rows' names")
    parser.add_argument("--alone", action="store_true", help="time knnkit only")
    parser.add_argument("--json", type=argparse.FileType("w"), help="also write the figures here")
    parser.add_argument("--rounds", type=int, default=5, help="timings of each contender")
    args = parser.parse_args()
    rows = [row for name, row in harness.all_rows().items() if re.search(args.pattern, name)]
    if args.list:
        print("\n".join(row.name for row in rows))
        return 0

    figures, ratios, wrong = {}, {}, []
    for row in rows:
        if args.alone:
            row = dataclasses.replace(row, contenders=dict([*row.contenders.items()][:1]))
        ours, *peers = results = harness.measure(row, args.rounds)
        figures[row.name] = [vars(result) for result in results]
        verdict = ""
        if peers:
            ratios[row.name] = ours.rate / max(peer.rate for peer in peers)
            missed = ", MISSED" * (ratios[row.name] < row.target)
            verdict = f": {ratios[row.name]:.2f}x (target {row.target:.3g}x{missed})"
        print(row.name + verdict)
        for result in results:
            print(
                f"    {result.name:26}{result.rate:14,.1f} /s   set-up {result.build:7.3f} s"
                f"   agreement {result.agreement:.4f}",
                flush=True,
            )
        wrong += [f"{row.name}: {r.name}" for r in results if r.agreement < row.least_agreement]

    if len(ratios) > 10:
        median, below = statistics.median(ratios.values()), sum(r < 1 for r in ratios.values())
        print(
            f"\n{len(ratios)} ratios, with a median of {median:.2f}; {below} are below 1. Lowest:"
        )
        for name in sorted(ratios, key=ratios.get)[:20]:
            print(f"{ratios[name]:8.2f}x  {name}")
    if args.json:
        json.dump(figures, args.json, indent=1)
    for name in wrong:
        print(f"Answers differ in {name}")
    return bool(wrong)


if __name__ == "__main__":
    try:
        sys.exit(main())
    finally:
        harness.stop()
