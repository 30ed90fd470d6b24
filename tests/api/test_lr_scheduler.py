import pytest

from gradloom.lr_scheduler import CosineScheduler, FactorScheduler, MultiFactorScheduler, PolyScheduler


@pytest.mark.parametrize(
    ("scheduler", "rates"),
    [
        (FactorScheduler(2, 0.5, 0.1, 1), [1, 1, 1, 0.5, 0.5, 0.25, 0.25, 0.125, 0.125, 0.1]),
        (FactorScheduler(2, 0.5, base_lr=1, warmup_steps=3, warmup_begin_lr=0.1), [0.1, 0.4, 0.7, 0.5, 0.5, 0.25]),
        (MultiFactorScheduler([2, 4], 0.5, 1, 2, 0.2, "constant"), [0.2, 0.2, 1, 0.5, 0.5, 0.25, 0.25, 0.25]),
        (PolyScheduler(6, 1, 2, 0.1, 2), [0, 0.5, 1, 0.60625, 0.325, 0.15625, 0.1, 0.1]),
        (CosineScheduler(5, 1, 0.2, 2), [0, 0.5, 1, 0.8, 0.4, 0.2, 0.2]),
    ],
)
def test_rates(scheduler, rates):
    made = dict(vars(scheduler))
    assert [scheduler(update) for update in range(len(rates))] == pytest.approx(rates)
    assert [scheduler(update) for update in reversed(range(len(rates)))] == pytest.approx(rates[::-1])
    assert vars(scheduler) == made


def test_a_resumed_schedule_catches_up():
    assert FactorScheduler(10, 0.5, base_lr=1)(35) == 0.125
    assert CosineScheduler(10, 1, 0.25)(35) == 0.25


@pytest.mark.parametrize(
    "make",
    [
        lambda: FactorScheduler(0),
        lambda: FactorScheduler(1, 2),
        lambda: MultiFactorScheduler([2, 2]),
        lambda: PolyScheduler(0),
        lambda: CosineScheduler(5, warmup_mode="cubic"),
        lambda: CosineScheduler(5, warmup_begin_lr=1),
    ],
)
def test_bad_schedules_are_refused(make):
    with pytest.raises(ValueError, match="Scheduler: "):
        make()
