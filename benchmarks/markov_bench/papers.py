"""The `papers` suite: Hara and Abe's figures 4 and 5, and Drabik and Stettner's propositions and theorems."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from markov_bench.suite import AgentSpec, Problem, Suite

if TYPE_CHECKING:
    from markov_bench.report.sections import Picture, Section
    from markov_bench.results import Results

STANDARD_FIGURES = False

_TABLES = {"Table I": ("MarkovGym/Toymaker-v0", 100, 4), "Table II": ("MarkovGym/HaraAbe-v0", 10, 5)}
"""Each table's id, the bound on values that the paper uses with it, and the number of its figure."""
_TILTS = {f"Tilt({k})": k for k in (2, 3, 5, 50)}
_BUDGET = 10**5
_AXES = {
    "f_T": "Share of optimal decisions, f_T",
    "e_T": "Error of the outputs, e_T",
    "estimation_error": "Largest error",
    "optimality_gap": "Optimality gap",
}


def suite() -> Suite:
    problems = [Problem("ControlledChain-v0", {"n_states": k}, label=label) for label, k in _TILTS.items()]
    agents = [AgentSpec("BetaAutomata", label="β, our defaults", problems=list(_TABLES))]
    for table, (problem, bound, _) in _TABLES.items():
        problems += [Problem(problem, label=table), Problem(problem, {"discount": None}, label=_averaged(table))]
        printed = {"levels": 100, "bounds": (-bound, bound), "theta": 1, "recency": False}
        agents.append(AgentSpec("BetaAutomata", printed, label=f"β as printed (±{bound})", problems=[table]))
        if table == "Table I":
            agents.append(AgentSpec("BetaAutomata", printed | {"levels": 1000}, label="β, m = 1000", problems=[table]))
    agents.append(AgentSpec("AlphaAutomata", label="α, average reward", problems=[*map(_averaged, _TABLES)]))

    # An agent that is still exploring shows at each checkpoint what it would commit to with that budget.
    ours: dict[str, Any] = {"exploration_steps": _BUDGET}
    printed = ours | {"controls": "dyadic", "radius": "dyadic"}
    for name, settings, label in [
        ("CostEstimation", printed, "Cost, as printed"),
        ("CostEstimation", ours, "Cost, our schedule"),
        ("TransitionEstimation", printed, "Transition, as printed"),
        ("TransitionEstimation", ours, "Transition, our schedule"),
        ("StatewiseEstimation", ours, "Statewise"),
    ]:
        agents.append(AgentSpec(name, settings, label=label, steps=_BUDGET, problems=list(_TILTS)))
    description = "The procedures of both papers as printed, beside this project's defaults."
    return Suite(problems, agents, 10**6, 10, name="The papers", description=description)


def sections(results: "Results") -> Iterator["Section"]:
    from markov_bench.report.sections import Section

    def pictures(*plans: tuple[str, str, list[str], str, str]) -> list["Picture"]:
        return [picture for plan in plans for picture in _picture(results, *plan)]

    automata = [
        (
            f"hara-abe-{number}-{measure[0]}",
            f"Figure {number}: {measure} on {table}",
            [table, _averaged(table)],
            measure,
            "",
        )
        for table, (_, _, number) in _TABLES.items()
        for measure in ("f_T", "e_T")
    ]
    errors = [
        (f"proposition-{number}-k{k}", f"Proposition {number}: {what} on {tilt}", [tilt], "estimation_error", prefix)
        for number, what, prefix in [(2, "G/H", "Cost"), (3, "transition probabilities", "Transition")]
        for tilt, k in _TILTS.items()
        if k < 50
    ]
    gaps = [(f"budget-k{k}", tilt, [tilt], "optimality_gap", "") for tilt, k in _TILTS.items()]
    all_sections = [
        Section(
            "Hara and Abe: figures 4 and 5",
            "f_T is the share of optimal decisions in the last 1,000 steps, and e_T the relative error of the internal "
            "automata's mean outputs over them. The α-automata optimise the average reward, and are scored by it.",
            pictures(*automata),
        ),
        Section(
            "Drabik and Stettner: estimation error",
            "The largest error over 16 fixed random controls stands for the supremum. Empty windows give no estimate "
            "of the cost and are left out; an empty row of a transition matrix is uniform.",
            pictures(*errors),
        ),
        Section(
            "Drabik and Stettner: the gap against the exploration budget",
            "The exact loss in average cost of the control that each procedure commits to after exploring that long.",
            pictures(*gaps),
        ),
    ]
    return (section for section in all_sections if section.figures)


def _averaged(table: str) -> str:
    return f"{table}, average reward"


def _picture(
    results: "Results", name: str, caption: str, problems: list[str], measure: str, agent_prefix: str
) -> Iterator["Picture"]:
    """The figure, unless the suite was narrowed to leave it no curve."""
    from markov_bench.report import figures
    from markov_bench.report.sections import Picture
    from markov_bench.report.styles import styles_of

    table = results.table
    rows = table[table.problem.isin(problems) & table.agent.str.startswith(agent_prefix) & (table.step >= 100)]
    rows = rows[rows[measure].notna()]
    if rows.empty:
        return
    figure, axes = figures.new_figure("Steps", _AXES[measure])
    styles = styles_of(results)
    for agent, own in rows.groupby("agent", sort=False):
        figures.draw_curve(axes, own, measure, styles[agent])
    figures.set_log_axis(axes, "x")
    if measure == "f_T":
        axes.set_ylim(0.3, 1.02)
    else:
        figures.set_log_axis(axes, "y")
    yield Picture(name, caption, figure, list(rows.agent.unique()))
