"""The slides' experiment on WT-MC4: `python -m benchmarks.aggregation`.

The slides do not say how their information spaces were generated. Here each facet is an independent
random hb-graph. Its vertices form groups, within which popularity follows Zipf's law, and each
reference belongs to one random hb-edge of each facet.
"""

import numpy as np

from benchmarks.tables import print_table
from hnstream.analysis.agreement import jaccard_at, kendall_tau, scaled_footrule
from hnstream.analysis.hbgraphs import HbGraph
from hnstream.matchmaking.aggregation import borda, wt_mc4

SPACE_COUNT = 100
REFERENCE_COUNT = 200
EDGE_COUNT = 100
GROUP_COUNT = 5
GROUP_SIZE = 40
MIN_CARDINALITY = 2
MAX_CARDINALITY = 15
MAX_FACET_COUNT = 6

PUBLISHED_TAUS = {
    2: [0.357, 0.821],
    3: [0.303, 0.585, 0.650],
    4: [0.272, 0.485, 0.545, 0.771],
    5: [0.250, 0.424, 0.480, 0.650, 0.690],
    6: [0.239, 0.393, 0.455, 0.592, 0.628, 0.755],
}
"""By facet count, the slides' mean Kendall tau against Borda with 1, 2, ... weighted facets."""


def generate_facet_ranking(rng):
    """Return a score for each reference: the diffusion value of its hb-edge in a random facet."""
    popularity = 1 / np.arange(1, GROUP_SIZE + 1)
    probabilities = popularity / popularity.sum()
    groups_and_cardinalities = rng.integers(
        low=[0, MIN_CARDINALITY], high=[GROUP_COUNT, MAX_CARDINALITY + 1], size=(EDGE_COUNT, 2)
    )
    edges = [
        group * GROUP_SIZE + rng.choice(GROUP_SIZE, cardinality, p=probabilities)
        for group, cardinality in groups_and_cardinalities
    ]
    diffusion = HbGraph.from_edges(edges).diffuse()
    return diffusion.edges[rng.integers(EDGE_COUNT, size=REFERENCE_COUNT)]


def print_tau_table(spaces):
    """`spaces` has scores by [space, facet, reference]."""
    rows = []
    for facet_count, published_taus in PUBLISHED_TAUS.items():
        cells = [""] * MAX_FACET_COUNT
        for index, published_tau in enumerate(published_taus):
            weights = np.arange(facet_count) <= index
            taus = [
                kendall_tau(wt_mc4(rankings, weights), borda(rankings))
                for rankings in spaces[:, :facet_count]
            ]
            cells[index] = f"{np.mean(taus):.2f} ({published_tau:.2f})"
        rows.append([facet_count, *cells])
    column_names = [f"{count} weighted" for count in range(1, MAX_FACET_COUNT + 1)]
    print_table(["Facets", *column_names], rows)


def print_three_facet_agreement(spaces):
    merged_pairs = [(wt_mc4(rankings), borda(rankings)) for rankings in spaces[:, :3]]
    footrule = np.mean([scaled_footrule(*pair) for pair in merged_pairs])
    jaccard = np.mean([jaccard_at(10, *pair) for pair in merged_pairs])
    print(f"Three facets of equal weight: footrule {footrule:.2f}, Jaccard at 10 {jaccard:.2f}")


def main():
    rng = np.random.default_rng(0)
    spaces = np.array(
        [[generate_facet_ranking(rng) for _ in range(MAX_FACET_COUNT)] for _ in range(SPACE_COUNT)]
    )
    print_tau_table(spaces)
    print_three_facet_agreement(spaces)


if __name__ == "__main__":
    main()
