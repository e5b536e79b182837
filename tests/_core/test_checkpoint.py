"""The journal, on a small fit whose every block is counted."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayescore._core import checkpoint, checkpoint_file, passes
from bayescore._core import workers as driver
from bayescore._core.checkpoint import Journal, aside, recording, replayed
from bayescore._core.checkpoint_file import Checkpoint
from bayescore._core.plain import flatten, rebuild
from bayescore._core.records import pack, unpack
from bayescore._core.workers import add_each, blocks, workers
from bayescore.graphical._crf_descent import Descent
from bayescore.inference._ascent import Ascent

VALUES = np.random.default_rng(0).standard_t(2, 500)
BLOCKS = blocks(len(VALUES), 10)
N_PASSES = 4
ALL = N_PASSES * len(BLOCKS)


class Killed(BaseException):
    pass


@dataclass
class Location:
    """A robust mean by reweighting. From pass ``changed`` on, it is another release's."""

    n_jobs: int = 1
    lifetime: float = np.inf
    changed: int = N_PASSES
    merge: object = add_each
    by_inputs: bool = False
    read: list = field(default_factory=list)

    def fit(self):
        centre = 1.0
        with workers(self.n_jobs) as team:
            for number in range(N_PASSES):
                centre += 0.5 * (number >= self.changed)

                def statistics(rows, centre=centre):
                    if len(self.read) >= self.lifetime:
                        raise Killed
                    self.read.append(rows)
                    weights = 1 / (1 + (VALUES[rows] - centre) ** 2)
                    return (np.array([weights @ VALUES[rows], weights.sum()]),)

                inputs = centre if self.by_inputs else None
                (sums,) = team.scan(statistics, self.merge, BLOCKS, over=VALUES, inputs=inputs)
                centre = float(sums[0] / sums[1])
        return centre


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint_file, "LEAST_WAIT", 0)
    monkeypatch.setattr("os.fsync", lambda handle: None)

    def run(fit, build="this", name="job"):
        with Checkpoint(tmp_path / name, {}) as file, recording(Journal(file, build)):
            return fit()

    return run


def test_a_scan_is_the_total_of_its_blocks():
    centre = 1.0
    for _ in range(N_PASSES):
        centre = np.average(VALUES, weights=1 / (1 + (VALUES - centre) ** 2))
    assert_allclose(Location().fit(), centre, rtol=1e-12)


@pytest.mark.parametrize("by_inputs", [False, True])
def test_a_fit_stopped_at_any_block_reads_only_the_rest_and_one_block_a_pass(run, by_inputs):
    expected = Location().fit()
    for lifetime in [*range(6), 49, 50, 51, 83, 107, ALL - 1]:
        with pytest.raises(Killed):
            run(Location(lifetime=lifetime, by_inputs=by_inputs).fit, name=str(lifetime))
        resumed = Location(n_jobs=1 + lifetime % 3, by_inputs=by_inputs)
        assert run(resumed.fit, name=str(lifetime)) == expected
        checks = 0 if by_inputs else -(-lifetime // len(BLOCKS))
        assert len(resumed.read) == ALL - lifetime + checks


def test_a_fit_on_threads_that_is_stopped_again_and_again_ends(run):
    for _ in range(ALL):
        try:
            found = run(Location(n_jobs=3, lifetime=30).fit)
            break
        except Killed:
            found = None
    assert found == Location().fit()


def test_other_steps_are_found_out_and_the_earlier_ones_are_still_used(run):
    run(Location().fit)
    later = Location(changed=2)
    with pytest.warns(RuntimeWarning, match="From step 3 on, the checkpoint .* does not match"):
        assert run(later.fit) == Location(changed=2).fit() != Location().fit()
    assert len(later.read) == 2 + 2 * len(BLOCKS)
    assert run((again := Location(changed=2)).fit) == Location(changed=2).fit()
    assert len(again.read) == N_PASSES


def test_a_step_of_a_new_kind_leaves_the_others_in_use(run):
    run(Location().fit)
    later = Location()
    assert run(lambda: replayed(lambda: 0.0, 0) + later.fit()) == Location().fit()
    assert len(later.read) == N_PASSES


def test_another_build_is_trusted_once_it_has_matched_a_whole_pass(run):
    run(Location().fit, "earlier")
    assert run((later := Location()).fit) == Location().fit()
    assert len(later.read) == len(BLOCKS) + N_PASSES - 1


@pytest.mark.parametrize("lifetime", [20, 120])
@pytest.mark.filterwarnings("ignore:From step 1 on")
def test_a_change_that_no_single_block_shows_is_found_out_in_another_build(run, lifetime):
    def mistaken(first, second):
        return (first[0] + 0.9 * second[0],)

    with pytest.raises(Killed):
        run(Location(merge=mistaken, lifetime=lifetime).fit, "earlier")
    assert run(Location().fit) == Location().fit()


class Cluster:
    """Merges as Dask's does."""

    n_threads = 1

    def fold(self, statistics, merge, stints, first):
        total = driver.Workers().total
        return total(lambda stint: total(statistics, merge, stint), merge, stints, first=first)


@pytest.mark.parametrize("places", [(None, Cluster()), (Cluster(), None), (Cluster(), Cluster())])
def test_a_pass_goes_on_between_threads_and_a_cluster(run, monkeypatch, places):
    expected = Location().fit()
    monkeypatch.setattr(passes, "_CLUSTER_SECONDS", 0)
    monkeypatch.setattr(driver, "cluster_for", lambda rows: places[0])
    with pytest.raises(Killed):
        run(Location(lifetime=143).fit)
    monkeypatch.setattr(driver, "cluster_for", lambda rows: places[1])
    assert run((resumed := Location()).fit) == expected
    assert len(resumed.read) < ALL - 120


def test_steps_within_steps_and_on_threads_do_not_count(run):
    def fit(n_jobs, computed):
        def outer():
            computed.append(True)
            return Location().fit()

        with workers(n_jobs) as team:
            list(team.map(lambda _: Location().fit(), range(2)))
            team.each(lambda _: Location().fit(), [0, 1])
            team.total(lambda _: Location().fit(), max, [0, 1])
            team.later(Location().fit)()
        return replayed(outer, 0), replayed(outer, 1)

    computed = []
    assert run(lambda: fit(1, [])) == run(lambda: fit(2, computed))
    assert not computed


def test_quick_steps_stop_being_kept(run, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_LEAST_SECONDS", 1e3)
    monkeypatch.setattr(checkpoint, "_ALLOWANCE_BYTES", 2**16)
    sizes = []
    for n_steps in (100, 1000):
        run(lambda n=n_steps: [replayed(lambda: np.zeros(99), step) for step in range(n)])
        sizes.append((tmp_path / "job").stat().st_size)
    assert sizes[0] == sizes[1] < 2**16


def test_a_result_that_no_file_can_hold_is_computed_again(run):
    results = [run(lambda: replayed(object, 0)) for _ in range(2)]
    assert results[0] is not results[1]


def test_state_set_aside_lasts_while_the_build_does(run):
    def count():
        with aside() as (file, prefix):
            file.put(prefix + "count", (file.get(prefix + "count") or 0) + 1)
            return file.get(prefix + "count")

    assert [run(count) for _ in range(2)] == [1, 2]
    with pytest.warns(RuntimeWarning, match="From step 1 on"):
        assert run(count, build="another") == 1


def test_results_come_back_with_their_types_and_order_in_memory():
    matrix = np.arange(12.0).reshape(3, 4).T
    value = {
        1: (np.float64(-0.0), np.int32(3), -np.inf, [True, None, "list"]),
        "ascent": Ascent(matrix[1:], [0.1], matrix, np.True_),
        "descent": Descent(np.empty(0), [], converged=False),
    }
    back = rebuild(unpack(pack(flatten(value))))
    assert repr(back) == repr(value)
    assert back["ascent"].point.flags.f_contiguous
    assert back["ascent"].curvature.flags.f_contiguous


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("os", "getcwd"),
        ("this", "s"),
        ("bayescore._core.checkpoint", "Journal"),
        ("bayescore", "gp"),
    ],
)
def test_nothing_but_the_librarys_plain_classes_is_built(module, name):
    with pytest.raises(LookupError):
        rebuild(["fields", module, name, ["dict"]])
