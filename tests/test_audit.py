"""`--audit` and `--min-accuracy`, and each class's precision and recall."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import NAMES, embeddings, noise_image, rows

from sealegs import ClassSpec, Result, SealegsError, Tally, draw_audit, find_threshold, score
from sealegs.rows import Row
from sealegs.scoring.metrics import chance_of_so_few

CLASSIFY = ["classify", "photos", "--classes", NAMES]


def all_cats(size):
    """Each row is labelled cat, and is less sure than the one before."""
    sure = np.linspace(0.99, 0.51, size, dtype=np.float32)
    classes, first = (ClassSpec("cat"), ClassSpec("dog")), np.zeros(size, np.int64)
    return Result([Row(None)] * size, np.stack([sure, 1 - sure], axis=1), first, classes, "keel", "tiny")


def truth_of(hits, some):
    return {row: "cat" if hits[row] else "dog" for row in some}


def test_the_chance_of_so_few_mistakes_is_hypergeometric():
    for found, drawn, wrong, total in [(0, 59, 51, 1000), (3, 20, 9, 40), (1, 9, 3, 10), (5, 5, 2, 9)]:
        ways = sum(math.comb(wrong, k) * math.comb(total - wrong, drawn - k) for k in range(found + 1))
        given = chance_of_so_few(*(np.array([each]) for each in (found, drawn, wrong, total)))
        assert given == pytest.approx(ways / math.comb(total, drawn))


@pytest.mark.parametrize("wrong_from_and_to", [(0.055, 0.055), (0, 0.25)])
def test_the_promise_is_kept_where_it_is_hardest_to_keep(wrong_from_and_to):
    mistakes = np.floor(np.linspace(*wrong_from_and_to, 2001).cumsum() + 0.9)
    hits, tally, images = np.diff(mistakes) == 0, Tally([all_cats(2000)]), embeddings(2000)
    samples = (truth_of(hits, draw_audit(tally, 300, seed=seed)) for seed in range(60))
    kept = [find_threshold(tally, images, truth, 0.95).kept for truth in samples]
    assert sum(hits[:each].sum() < 0.95 * each for each in kept) <= 4
    assert wrong_from_and_to[0] or max(kept) > 200


def test_with_every_label_checked_it_keeps_just_those_that_are_accurate_enough():
    hits, result = np.arange(200) < 95, all_cats(200)
    found = find_threshold(result, embeddings(200), truth_of(hits, range(200)), 0.95)
    assert found.kept == result.withhold_below(found.confidence).statuses.count("labelled") == 100


def test_too_few_checks_say_how_many_more_and_too_many_mistakes_say_so():
    result, images = all_cats(5000), embeddings(5000)

    def after(checks, hits):
        return find_threshold(result, images, truth_of(hits, draw_audit(result, checks)), 0.95)

    few = after(20, right := np.ones(5000, bool))
    assert (few.kept, few.confidence) == (0, math.inf)
    assert 38 <= few.more_checks <= 45
    assert after(20 + few.more_checks, right).kept == 5000
    assert "not even the surest" in str(after(2000, np.arange(5000) % 2))
    with pytest.raises(SealegsError, match="between 0 and 1"):
        find_threshold(result, images, {}, 95)


def test_an_audit_whose_mistakes_were_taught_vouches_for_nothing_and_is_not_drawn_again():
    result, images, hits = all_cats(5000), embeddings(5000), np.arange(5000) % 4 > 0
    truth = truth_of(hits, first := draw_audit(result, 200))
    taught = replace(result, taught={row: 1 for row in first if not hits[row]})
    assert not (found := find_threshold(taught, images, truth, 0.95)).kept
    assert "new audit" in str(found)
    assert "new audit" in str(score(taught, images, truth))
    assert "new audit" not in str(score(taught, images, truth_of(hits, range(5000))))
    assert len({*draw_audit(taught, 200)} & {*first}) < 20


def test_an_audit_passes_over_rows_that_failed_taught_or_were_checked():
    result = replace(all_cats(6), taught={1: 0}, zero_shot_indices=np.array([-1, 0, 0, 0, 0, 0]))
    assert sorted(draw_audit(result, 10, checked={2: "cat"})) == [3, 4, 5]


def test_precision_and_recall_worked_by_hand():
    result = all_cats(5)
    result.probabilities[3:] = [0, 1]
    found = score(result, embeddings(5), ["cat", "cat", "dog", "dog", "dog"])
    figures = {name: (round(each.precision), round(each.recall)) for name, each in found.classes.items()}
    assert figures == {"cat": (67, 100), "dog": (100, 67)}
    assert "cat   66.7% of 3  100.0% of 2" in str(found)


def test_the_command_draws_an_audit_and_withholds_by_it(sealegs, photos):
    for number in range(12, 60):
        noise_image(number).save(photos / f"{number}.png")
    (photos / "bad.jpg").write_bytes(b"junk")
    Path("answers.csv").write_text("path,label\n00.png,river\n")
    command = [*CLASSIFY, "--labels", "answers.csv", "--top-k", 3]
    table = rows(sealegs(*command, "--audit", 3).out)
    labelled = sorted(
        (row for row in table if row["status"] == "labelled"), key=lambda row: -float(row["confidence"])
    )
    # The table's confidences are rounded, so the cut must not fall between two that are equal.
    sure = [row for row in labelled if row["confidence"] > labelled[30]["confidence"]]
    truth = {row["path"]: row["label"] if row in sure else "none" for row in labelled}

    def fill_in(name):
        asked = rows(Path(name).read_text())
        assert [*asked[0]] == ["path", "label"]
        Path(name).write_text("path,label\n" + "".join(f"{r['path']},{truth[r['path']]}\n" for r in asked))

    fill_in("audit.csv")
    few = sealegs(*command, "--truth", "audit.csv", "--min-accuracy", 0.99, "--audit", 99)
    assert "Withheld all labels" in few.err
    assert {row["status"] for row in rows(few.out)} == {"unsure", "taught", "failed"}
    fill_in("audit-2.csv")
    checks = ["--truth", "audit.csv", "--truth", "audit-2.csv", "--truth", "answers.csv"]
    enough = sealegs(*command, *checks, "--min-accuracy", 0.99)
    assert f"Kept {len(sure)} of 59 labels" in enough.err
    assert "Left out 1 image that taught" in enough.err
    withheld = {"label": "", "status": "unsure"}
    assert rows(enough.out) == [row | withheld if truth.get(row["path"]) == "none" else row for row in table]
    assert "needs --truth" in sealegs(*command, "--min-accuracy", 0.9, status=1).err
