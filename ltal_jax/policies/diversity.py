"""Diversity-based policies: core-set, BADGE and TypiClust.

Each defines the gain of the next example, given those already selected. Under search=pool,
examples are selected greedily by gain. Among K sets, a set's score is the mean gain of its
examples, added in order.
"""

import abc
import functools
import sys
from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from ltal_jax.data.splits import Indices
from ltal_jax.ops.host_arrays import list_blocks, map_blocks
from ltal_jax.policies import measures
from ltal_jax.policies.base import Choice, Judgement, Offer, Policy, select_best
from ltal_jax.random_streams import Stream, create_rng

Points = Float[np.ndarray, "points size"]
PointValues = Float[np.ndarray, " points"]
PointSets = Int[np.ndarray, "candidates size"]  # Each candidate's examples, as indices of points.

_NEIGHBOUR_COUNT = 20
_MAX_CLUSTERS = 500
_MAX_SMALL_CLUSTER_SIZE = 5  # The authors' code excludes clusters of this size or less.
_KMEANS_ITERATIONS = 10
_MAX_NEIGHBOUR_CANDIDATES = 1000  # A larger cluster is subsampled with a constant stride.
_CHUNK_SIZE = 512  # Rows of a distance matrix that are computed at once.
_BLOCK_SIZE = 2**15  # The points that one thread processes at a time.


class _GreedySelector(abc.ABC):
    """The state of a greedy selection among a fixed set of points."""

    @abc.abstractmethod
    def compute_gains(self) -> PointValues: ...

    @abc.abstractmethod
    def add_point(self, point_index: int) -> None: ...

    @abc.abstractmethod
    def reset_selection(self) -> None: ...


def _score_candidates(selector: _GreedySelector, sets: PointSets, choice: Choice) -> Judgement:
    selector.reset_selection()
    if choice.pick_count == 1 and sets.shape[1] == 1:
        return Judgement.of(selector.compute_gains()[sets[:, 0]])
    scores = np.zeros(len(sets))
    if choice.pick_count > 1:
        rng = _create_round_rng(choice, 1)
        for priority in range(choice.pick_count, 0, -1):
            gains = np.where(scores > 0, np.nan, selector.compute_gains()[sets[:, 0]])
            (best_index,) = select_best(gains, 1, lambda: rng)
            scores[best_index] = priority
            selector.add_point(sets[best_index, 0])
        return Judgement.of(scores)
    for candidate_index, point_indices in enumerate(sets):
        for point_index in point_indices:
            scores[candidate_index] += selector.compute_gains()[point_index] / len(point_indices)
            selector.add_point(point_index)
        selector.reset_selection()
    return Judgement.of(scores)


class _KCentreSelector(_GreedySelector):
    """A point's gain is its distance to the nearest centre, or `_first_gains` with no centre."""

    def __init__(self, points: Points, centres: Points) -> None:
        self._points = points
        self._squared_norms = np.einsum("ps,ps->p", points, points)
        self._initial_distances = None
        if len(centres):
            nearest = _find_nearest_centres(points, centres)

            def compute_distances(rows: slice) -> PointValues:
                residuals = points[rows] - centres[nearest[rows]]
                return np.einsum("ps,ps->p", residuals, residuals) ** 0.5

            self._initial_distances = _map_rows(compute_distances, len(points))

    @functools.cached_property
    def _first_gains(self) -> PointValues:
        points, mean = self._points, self._points.mean(axis=0)
        return -_map_rows(lambda rows: np.linalg.norm(points[rows] - mean, axis=1), len(points))

    def reset_selection(self) -> None:
        self._distances = self._initial_distances

    def compute_gains(self) -> PointValues:
        return self._first_gains if self._distances is None else self._distances

    def add_point(self, point_index: int) -> None:
        points = self._points
        products = _map_rows(lambda rows: points[rows] @ points[point_index], len(points))
        squared_distances = self._squared_norms + self._squared_norms[point_index] - 2 * products
        distances = np.sqrt(np.maximum(squared_distances, 0))
        if self._distances is not None:
            distances = np.minimum(self._distances, distances)
        self._distances = distances


class _KMeansPlusPlusSelector(_KCentreSelector):
    """Selects the largest norm first, then samples in proportion to the squared distance."""

    def __init__(self, points: Points, rng: np.random.RandomState) -> None:
        super().__init__(points, points[:0])
        self._first_gains, self._rng = self._squared_norms**0.5, rng

    def compute_gains(self) -> PointValues:
        log_weights = 2 * np.log(np.maximum(super().compute_gains(), 1e-30), dtype=float)
        if self._distances is None:
            return log_weights
        return log_weights + self._rng.gumbel(size=len(log_weights))  # Gumbel-max sampling.


class _TypicalitySelector(_GreedySelector):
    """Orders points by fewest labels in their cluster, then cluster size, then typicality.

    The points of small clusters come after all others, in the same order.
    """

    def __init__(
        self,
        points: Points,
        clusters: Indices,
        labelled_count: int,
        candidate_indices: Indices | None,
        batch_size: int,
    ) -> None:
        """The first `labelled_count` points are labelled.

        Typicality is computed only for `candidate_indices`. If that is None, it is computed for
        every point that can be among the first `batch_size` selected.
        """
        cluster_sizes = np.bincount(clusters)
        self._clusters = clusters
        self._initial_label_counts = np.bincount(
            clusters[:labelled_count], minlength=len(cluster_sizes)
        )
        # It exceeds the range of a set's summed gains, so the set with fewest such points wins.
        penalty = batch_size * (labelled_count + batch_size + 1)
        penalties = np.where(cluster_sizes <= _MAX_SMALL_CLUSTER_SIZE, penalty, 0)
        if candidate_indices is None:
            ranks = (self._initial_label_counts + penalties) * (len(points) + 1) - cluster_sizes
            max_rank = np.sort(ranks[cluster_sizes > self._initial_label_counts])[:batch_size][-1]
            is_selectable = ranks[clusters[labelled_count:]] <= max_rank
            candidate_indices = labelled_count + np.flatnonzero(is_selectable)
        typicality = np.zeros(len(points))

        def fill_typicality(cluster: int) -> None:
            query_indices = candidate_indices[clusters[candidate_indices] == cluster]
            member_indices = np.flatnonzero(clusters == cluster)
            distances = _compute_neighbour_distances(points, query_indices, member_indices)
            typicality[query_indices] = 1 / (1 + distances)

        candidate_clusters = np.unique(clusters[candidate_indices]).tolist()
        map_clusters = map_blocks if len(points) > _BLOCK_SIZE else map
        list(map_clusters(fill_typicality, candidate_clusters))
        # Below 1, so it only orders points whose clusters have equal label counts.
        self._priorities = (cluster_sizes[clusters] + typicality / 2) / (len(points) + 1)
        self._priorities -= penalties[clusters]

    def reset_selection(self) -> None:
        self._label_counts = self._initial_label_counts.copy()

    def compute_gains(self) -> PointValues:
        return self._priorities - self._label_counts[self._clusters]

    def add_point(self, point_index: int) -> None:
        self._label_counts[self._clusters[point_index]] += 1


class GreedyPolicy(Policy):
    """Selects a pool's examples in turn, so their gains are not comparable with each other."""


class CoreSet(GreedyPolicy):
    """Greedy k-centre (Sener and Savarese 2018). With no labels, it starts nearest the mean."""

    name = "coreset"

    def judge(self, offer: Offer) -> Iterator[Judgement]:
        def score_choice(choice: Choice, embeddings: np.ndarray, centres: Points) -> Judgement:
            selector = _KCentreSelector(embeddings.reshape(choice.candidates.size, -1), centres)
            return _score_candidates(selector, _enumerate_points(choice), choice)

        return map(
            score_choice,
            offer.choices,
            offer.measure(measures.compute_embedding),
            offer.measure_labelled(measures.compute_embedding),
        )


class Badge(GreedyPolicy):
    """k-means++ on gradient embeddings (Ash et al. 2020)."""

    name = "badge"

    def judge(self, offer: Offer) -> Iterator[Judgement]:
        def score_choice(choice: Choice, gradients: np.ndarray) -> Judgement:
            points = gradients.reshape(choice.candidates.size, -1)
            selector = _KMeansPlusPlusSelector(points, _create_round_rng(choice, 0))
            return _score_candidates(selector, _enumerate_points(choice), choice)

        return map(score_choice, offer.choices, offer.measure(measures.compute_gradient_embedding))


class TypiClust(GreedyPolicy):
    """Typical examples of the clusters that have no label yet (Hacohen et al. 2022)."""

    name = "typiclust"

    def judge(self, offer: Offer) -> Iterator[Judgement]:
        def score_choice(
            choice: Choice, pool: Indices, points: Points, labelled_points: Points
        ) -> Judgement:
            points, labelled_count = np.require(points, requirements="W"), len(labelled_points)
            points[:labelled_count] = labelled_points  # Its batches may round differently.
            batch_size = choice.pick_count * choice.candidates.shape[1]
            cluster_count = min(labelled_count + batch_size, _MAX_CLUSTERS)
            clusters = run_k_means(points, cluster_count, _create_round_rng(choice, 0))
            order = np.argsort(pool)
            sets = labelled_count + order[np.searchsorted(pool, choice.candidates, sorter=order)]
            candidate_indices = None if len(sets) == len(pool) else sets.ravel()
            selector = _TypicalitySelector(
                points, clusters, labelled_count, candidate_indices, batch_size
            )
            return _score_candidates(selector, sets, choice)

        # One matrix has rows for S_lab and the pool, so that the pool's rows are never copied.
        pools = list(offer.pools())
        examples = [np.r_[x.labelled, pool] for x, pool in zip(offer.choices, pools, strict=True)]
        embeddings = (
            offer.measure_these(measures.compute_embedding, examples, more=sys.maxsize),
            offer.measure_labelled(measures.compute_embedding),
        )
        return map(score_choice, offer.choices, pools, *embeddings)


def run_k_means(points: Points, cluster_count: int, rng: np.random.RandomState) -> Indices:
    """Returns each point's cluster index."""
    distinct_points = np.unique(points[rng.permutation(len(points))[: 2 * cluster_count]], axis=0)
    centres = rng.permutation(distinct_points)[:cluster_count]
    for _ in range(_KMEANS_ITERATIONS):
        clusters = _find_nearest_centres(points, centres)
        cluster_sizes = np.bincount(clusters, minlength=len(centres))
        weights = (1 / cluster_sizes[clusters]).astype(points.dtype)
        means = sparse.csc_array((weights, clusters, np.arange(len(points) + 1))) @ points
        centres[cluster_sizes > 0] = means[np.flatnonzero(cluster_sizes)]
    return clusters


def _find_nearest_centres(points: Points, centres: Points) -> Indices:
    """Returns the index of each point's nearest centre. SciPy's `vq` would block other threads."""
    half_squared_norms = np.einsum("cs,cs->c", centres, centres) / 2

    def search_rows(rows: slice) -> Indices:
        chunks = np.array_split(points[rows], -(-len(points[rows]) // _CHUNK_SIZE))
        return np.concatenate([(x @ centres.T - half_squared_norms).argmax(axis=1) for x in chunks])

    return _map_rows(search_rows, len(points))


def _map_rows(function: Callable[[slice], np.ndarray], point_count: int) -> np.ndarray:
    """Concatenates the results of blocks of points, which bounds the temporary arrays."""
    return np.concatenate(map_blocks(function, list_blocks(point_count, _BLOCK_SIZE)))


def _enumerate_points(choice: Choice) -> PointSets:
    """Returns the point indices for the case where the points are `choice.candidates.ravel()`."""
    return np.arange(choice.candidates.size).reshape(choice.candidates.shape)


def _create_round_rng(choice: Choice, substream: int) -> np.random.RandomState:
    return create_rng(choice.seed, Stream.STRATEGY, choice.round, substream)


def _compute_neighbour_distances(
    points: Points, query_indices: Indices, member_indices: Indices
) -> PointValues:
    """Returns each query's mean distance to its nearest other members, or infinity with none."""
    member_indices = member_indices[:: -(-len(member_indices) // _MAX_NEIGHBOUR_CANDIDATES)]
    neighbour_count = min(_NEIGHBOUR_COUNT, len(member_indices) - 1)
    if neighbour_count < 1:
        return np.full(len(query_indices), np.inf)
    members, mean_distances = points[member_indices].astype(float), []
    for chunk in np.array_split(query_indices, -(-len(query_indices) // _CHUNK_SIZE)):
        queries = points[chunk].astype(float)
        squared_distances = (
            (queries**2).sum(axis=1)[:, None] + (members**2).sum(axis=1) - 2 * queries @ members.T
        )
        squared_distances[chunk[:, None] == member_indices] = np.inf
        nearest = np.partition(squared_distances, neighbour_count - 1, axis=1)[:, :neighbour_count]
        mean_distances.append(np.sqrt(np.maximum(nearest, 0)).mean(axis=1))
    return np.concatenate(mean_distances)
