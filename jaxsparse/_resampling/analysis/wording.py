"""An `Analysis` in sentences that a paper could quote. Its summary and its page share them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxsparse._families import FAMILIES
from jaxsparse._resampling.analysis.signature import LEVEL, LOSS_OF_A_STAND_IN, MOST_MEMBERS
from jaxsparse._resampling.evaluation.scores import headline_of
from jaxsparse._resampling.study.scores import SCORES
from jaxsparse._results.report import describe_p_value, state_p_value

_MOST_NAMES = 8
# A family's plainest score, what it is called, and what it is without any skill.
_PLAINEST = {
    "auc": ("an AUC", "guessing"),
    "concordance": ("a concordance (Harrell's C)", "guessing"),
    "r2": ("an R²", "predicting the mean"),
    "mce": ("an error rate", "always calling the commonest class"),
}


def answers(answer: Any) -> dict[str, list[str]]:
    """Each question, and the paragraphs that answer it."""
    features, reasons, kept = _told_apart(answer.features), answer._reasons, answer._covariates

    def unless(reason: str | None, paragraphs: Any, subject: str = "This") -> list[str]:
        if reason:
            return [f"{subject} cannot be answered: {reason}."]
        return paragraphs(answer, features, kept)

    found = {
        "Is there any signal?": unless(reasons.untested, _signal),
        "How well will it predict?": unless(reasons.unvalidated, _performance),
        "Does it add to the covariates?": kept and unless(reasons.unvalidated, _added_value),
        "Which features?": unless(reasons.untested, _associated),
        "How large are the effects?": unless(reasons.untested, _effects),
        "What model can be used?": unless(reasons.unfitted, _model),
    }
    if not reasons.untested:
        found["Which features?"] += _signature(answer, features, kept)
        found["Which features?"] += unless(reasons.unfitted, _necessary, "Whether any is necessary")
    return {question: own for question, own in found.items() if own}


def _signal(answer: Any, features: Any, kept: str) -> list[str]:
    beyond, p = f" beyond {kept}" * bool(kept), state_p_value(answer.p_value)
    if answer.p_value <= LEVEL:
        return [
            f"Together, the features were related to the outcome{beyond} (permutation test, {p})."
        ]
    text = f"No clear relation was found between the features and the outcome{beyond} "
    text += f"(permutation test, {p}). A weak one could have been missed."
    if (features["associated"] | features["necessary"]).any():
        text += " So the features below, which passed a laxer bar, are only leads."
    return [text]


def _performance(answer: Any, features: Any, kept: str) -> list[str]:
    performance = answer.performance
    scores = performance.to_frame()
    name = next(name for name in _PLAINEST if name in scores.index)
    (estimate, low, high), (called, baseline) = scores.loc[name], _PLAINEST[name]
    if np.isnan(estimate):
        return [" ".join(performance.notes)]
    if name == "mce":
        chance = 1 - answer._counts.max() / answer._counts.sum()
        is_better = high < chance
    else:
        is_better = low > (chance := 0 if name == "r2" else 0.5)
    text = (
        f"On held-out rows, the model{f', which includes {kept},' * bool(kept)} had {called} of "
        f"{_with_interval(scores.loc[name], '.2f')}. That is {'not clearly ' * (not is_better)}"
        f"better than {baseline}, which gives {chance:.2g}."
    )
    if is_better and answer.added_value and answer.added_value.low <= 0:
        text += f" But {kept} alone may do as well."
    if is_better and np.isfinite(cut := float(performance.suggested_threshold)):
        at = performance.by_threshold().loc[cut]
        text += (
            f" Flagging a probability above {cut:g} gave a sensitivity of {at['sensitivity']:.2f} "
            f"and a specificity of {at['specificity']:.2f}."
        )
    if np.isfinite(p_value := float(performance.log_rank_p_value)):
        verdict = "differed" if p_value <= LEVEL else "did not clearly differ"
        text += f" Groups by held-out risk {verdict} in survival ({state_p_value(p_value)}, by a "
        text += "log-rank test that allows for the model's having been learnt from these rows)."
    return [text]


def _added_value(answer: Any, features: Any, kept: str) -> list[str]:
    if (gain := answer.added_value) is None:
        return ["This cannot be answered: the held-out rows give no score."]
    score = SCORES[headline_of(FAMILIES[answer.family])]
    verdict = "improved on" if gain.low > 0 else "did worse than" if gain.high < 0 else None
    return [
        f"The model {verdict or 'did not clearly improve on'} one with {kept} alone: the "
        f"{'gain' if score.higher_is_better else 'fall'} in {score.label} was "
        f"{_with_interval(gain[:3], '.2g', f'; {state_p_value(gain.p_value)}')}."
    ]


def _associated(answer: Any, features: Any, kept: str) -> list[str]:
    found, tested = _strongest(features[features["associated"]]), features["q_value"].count()
    return [
        f"Associated: {_count(len(found), 'none')} of {tested:,} features "
        f"{'was' if len(found) < 2 else 'were'} related to the outcome on "
        f"{'its' if len(found) < 2 else 'their'} own{f', given {kept}' * bool(kept)}, at a false "
        f"discovery rate of {answer.fdr:g}"
        + (f": {listed(found.index)}." if 0 < len(found) <= _MOST_NAMES else ".")
    ]


def _signature(answer: Any, features: Any, kept: str) -> list[str]:
    members = features[features["in_signature"]].sort_values("step")
    if not len(members):
        return ["Signature: none, since no one feature stood out from all those that were tried."]
    steps = listed(
        (f"{name} ({state_p_value(p)})" for name, p in members["step_p_value"].items()),
        MOST_MEMBERS,
    )
    text = f"Signature: {steps}."
    if len(members) > 1:
        text += " Each added significantly to those before it."
    text += (
        " The search stopped at its limit."
        if len(members) == MOST_MEMBERS
        else " No other feature added significantly."
    )
    if count := int(features["stands_in_for"].count()):
        text += (
            f" {count:,} other{'s' * (count > 1)} could stand in for a member and fit about as "
            "well, so the signature shows what predicts, and not what causes."
        )
    return [text]


def _necessary(answer: Any, features: Any, kept: str) -> list[str]:
    found, unit = features[features["necessary"]], "group" if "group" in features else "feature"
    names = found["group"].unique() if "group" in found else _strongest(found).index
    rate = f"at a false discovery rate of {answer.fdr:g}"
    if len(names):
        return [f"Necessary: {listed(names)} added to all the other {unit}s, {rate}."]
    usual = f" That is usual where correlated {unit}s can stand in for each other."
    return [
        f"Necessary: no {unit} was shown to add to all the others, {rate}."
        + usual * bool(features["associated"].any())
    ]


def _effects(answer: Any, features: Any, kept: str) -> list[str]:
    name, sentences = FAMILIES[answer.family].effect_name, []
    adjusted = f", adjusted for {kept}" * bool(kept)
    if len(found := _strongest(features[features["associated"]])):
        best = found.iloc[0]
        pair = f" for {best['contrast']}" if "contrast" in best else ""
        ends = _with_interval(best[["effect", "low", "high"]], None, ", allowing for selection")
        sentences.append(
            f"For {_plain(found.index[0])}, the most clearly associated feature, the {name}{pair} "
            f"was {ends} for a rise of {_number(best['per'])}{adjusted}."
        )
    if answer.score_effect:
        sentences.append(
            f"For the features' held-out score, the {name} was "
            f"{_with_interval(answer.score_effect, None)} per standard deviation{adjusted}."
        )
    if not sentences:
        sentences.append("No feature was associated, so none has an effect to report.")
    return [
        " ".join(sentences)
        + " The covariates' effects are in the table." * bool(features["kept"].any())
    ]


def _model(answer: Any, features: Any, kept: str) -> list[str]:
    used = np.atleast_2d(answer.model.coef).any(axis=0)
    if not used.any():
        return ["The model holds no feature, since none helped on held-out rows."]
    count = int(np.sum(used & ~features["kept"].to_numpy()))
    size = f"{_count(count, 'no')} feature{'s' * (count != 1)}"
    size += f", beside {kept}" * bool(kept)
    return [
        f"The model is a calibrated, penalised regression on {size}."
        + " They were chosen to predict, and are no list of findings." * (count > 1)
    ]


def feature_table(answer: Any, most: int) -> tuple[list[str], list[list[str]], str]:
    """A header, rows and a note: the signature, the necessary features, the `most` clearly
    associated of the rest, and the covariates."""
    features, name = _told_apart(answer.features), FAMILIES[answer.family].effect_name
    features["stand_ins"] = np.bincount(
        answer._columns["stands_in_for"] + 1, minlength=len(features) + 1
    )[1:]
    is_member, is_necessary = features["in_signature"], features["necessary"]
    others = _strongest(features[features["associated"] & ~is_member & ~is_necessary])
    necessary = _strongest(features[is_necessary & ~is_member])
    shown = features[is_member].sort_values("step"), necessary[:most], others[:most]
    rows = [_row(*row) for own in (*shown, features[features["kept"]]) for row in own.iterrows()]
    header = ["feature", "role", f"{name} (95% interval)", "per", "q", "stand-ins"]
    header += ["classes"] * ("contrast" in features)
    note = "Each effect is for the rise under 'per', with no other feature held but the covariates."
    note += " A q is the least false discovery rate at which a feature is associated."
    if features["associated"].any():
        note += " Intervals of associated features are widened for their selection."
    if is_member.any():
        note += f" A stand-in loses under {LOSS_OF_A_STAND_IN} in log likelihood."
    if hidden := len(others[most:]) + len(necessary[most:]):
        note += f" {hidden:,} more feature{'s are' if hidden > 1 else ' is'} in the full table."
    return header, rows, note


def _row(name: str, own: Any) -> list[str]:
    roles = [f"signature {own['step']:.0f}"] * own["in_signature"]
    roles += [role for role in ("associated", "necessary") if own[role]] + ["covariate"] * own[
        "kept"
    ]
    has_effect = not np.isnan(own["effect"])
    estimate, low, high = (_number(own[end]) for end in ("effect", "low", "high"))
    lacking = "reference" if np.isnan(own["per"]) else "not estimable"  # as for a constant
    effect = f"{estimate} ({low} to {high})" if has_effect else lacking * own["kept"]
    return [
        *(_plain(name), ", ".join(roles), effect),
        _number(own["per"]) * has_effect,
        "" if np.isnan(own["q_value"]) else describe_p_value(own["q_value"]),
        f"{own['stand_ins']:,}" * own["in_signature"],
        *([_plain(own["contrast"]) if has_effect else ""] if "contrast" in own else []),
    ]


def stand_ins(answer: Any, most: int) -> dict[str, str]:
    """For each member of the signature that has any, the `most` clearly associated."""
    features, member = _told_apart(answer.features), answer._columns["stands_in_for"]
    return {
        features.index[j]: listed(_strongest(features[member == j]).index, most)
        for j in np.unique(member[member >= 0])
    }


def listed(names: Iterable[Any], most: int = _MOST_NAMES) -> str:
    """As in "a, b and c"."""
    words = list(map(_plain, names))
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _told_apart(features: Any) -> Any:
    """Several probes may bear one gene's name."""
    names = enumerate(zip(features.index, features.index.duplicated(keep=False), strict=True))
    return features.set_axis(
        [f"{name} (feature {j + 1})" if repeats else name for j, (name, repeats) in names]
    )


def _strongest(features: Any) -> Any:
    return features.sort_values(["p_value", "statistic"], ascending=[True, False])


def _plain(name: Any) -> str:
    return " ".join(str(name).split())


def _count(count: int, zero: str) -> str:
    return f"{count:,}" if count else zero


def _number(value: float) -> str:
    if np.isinf(value):
        return "infinite" if value > 0 else "minus infinite"
    return f"{float(f'{value:.3g}'):,.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:.3g}"


def _with_interval(ends: Iterable[float], form: str | None, more: str = "") -> str:
    estimate, low, high = (f"{own:{form}}" if form else _number(own) for own in ends)
    return f"{estimate} (95% interval {low} to {high}{more})"
