from sampled import MODEL, SampledJob, library, own

COLLECT = "<module>:50", "train:15", "collect:8"


def rounds(*work, steps=16):
    job = SampledJob()
    for _ in range(8):
        for each in work:
            job.spend(*each)
        job.train(steps)
    return job


def test_rollouts_are_no_interruption_and_their_hottest_line_is_named():
    job = rounds((0.3, MODEL + own(*COLLECT)), (1.5, own(*COLLECT, "simulate:3")))
    assert job.findings() == [("alternating_phases", "rollouts", "simulate:3")]
    (finding,) = job.report()["findings"]
    assert "with collect" in finding["title"] and "less often" not in finding["fix"]


def test_rollouts_that_are_mostly_the_policy_show_by_their_environment():
    work = (5, MODEL + own(*COLLECT)), (0.5, library("gymnasium/core.py", "step") + own(*COLLECT))
    assert rounds(*work, steps=300).findings() == [("alternating_phases", "rollouts", "collect:8")]


def test_making_the_next_round_s_data_alternates_too():
    assert rounds((2, own(*COLLECT))).findings() == [("alternating_phases", "alternating", "collect:8")]


def test_an_evaluation_that_also_runs_before_the_first_step_is_still_one():
    evaluation = 5, MODEL + own("<module>:50", "train:15", "estimate:4")
    assert rounds(evaluation, steps=200).findings() == [("pauses", "evaluation", "estimate:4")]
    assert rounds(evaluation).spend(*evaluation).findings() == [("pauses", "evaluation", "estimate:4")]
