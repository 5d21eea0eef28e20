"""Reading CSV files as people save them. Every test runs through the row-by-row parser and the bulk one."""

import warnings

import gymnasium as gym
import numpy as np
import pytest

from markov_gym import ContinuousChain, FiniteChain, read_chain, solve
from markov_gym.files import sheet

HEADER = "state,action,next_state,probability,cost\n"
MACHINE = HEADER + "new,run,new,0.75,0\nnew,run,usé,0.25,1.5\nusé,run,usé,1,1250.5\nusé,fix,new,1,-4\n"
NUMBERED = MACHINE.replace("new", "1").replace("usé", "2").replace("run", "1").replace("fix", "2")
EUROPEAN = MACHINE.replace(",", ";").replace(".", ",")
CONTROLLED = "state,control,next_state,probability,reward\na,1,b,1,3\na,0,a,1,0\na,0.5,a,0.25,8\na,0.5,b,0.75,0\n"


@pytest.fixture(params=["by row", "in bulk"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(sheet, "_BULK_BYTES", 0 if request.param == "in bulk" else np.inf)

    def read(content, name="model.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_chain(tmp_path / name, **options)

    return read


def each_line(text, change):
    return "".join(change(line) + "\n" for line in text.splitlines())


def test_a_clean_file(read):
    expected = FiniteChain(
        [[[0.75, 0.25], [0, 0]], [[0, 1], [1, 0]]],
        costs=[[[0, 1.5], [0, 0]], [[0, 1250.5], [-4, 0]]],
        available=[[1, 0], [1, 1]],
        state_labels=["new", "usé"],
        action_labels=["run", "fix"],
    )
    assert read(MACHINE).fingerprint == expected.fingerprint
    assert read(MACHINE, "MODEL.TSV", discount=0.9).fingerprint == expected.with_discount(0.9).fingerprint


SAVINGS = {
    "tabs": lambda text: text.replace(",", "\t"),
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": lambda text: text.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": lambda text: each_line(text, lambda x: f'"{x}"'.replace(",", '","').replace(".", ",")),
    "thousands commas": lambda text: text.replace("1250.5", '"1,250.5"'),
    "thousands points": lambda text: text.replace(",", ";").replace(".", ",").replace("1250", "1.250"),
    "thousands spaces": lambda text: text.replace("1250", "1\u00a0250"),
    "percentages": lambda text: text.replace("0.75", "75%").replace("0.25", "25 %"),
    "typographic minus": lambda text: text.replace("-", "−"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "Windows line ends": lambda text: text.replace("\n", "\r\n"),
    "old Mac line ends": lambda text: text.replace("\n", "\r"),
    "header as words": lambda text: text.replace(HEADER, "STATE,Action,Next state,Probability,Costs (EUR)\n"),
    "id names": lambda text: text.replace(HEADER, "idstatefrom,idaction,idstateto,probability,cost\n"),
    "padding": lambda text: text.replace(",", " ,  "),
    "blank rows": lambda text: text.replace("\n", "\n\n  \n,,,,\n"),
    "rows of commas at the end": lambda text: text + ",,,,\n,,,,",
    "title": lambda text: "sep=,\nCost, by state\n\n" + text,
    "title with a stray quote": lambda text: '"Pipes\n' + text,
    "columns reversed": lambda text: each_line(text, lambda line: ",".join(line.split(",")[::-1])),
    "extra columns": lambda text: each_line(text, lambda line: f"x,{line},note"),
    "spare delimiters": lambda text: text.replace("\n", ",\n").replace("cost,", "cost"),
    "decomposed accent": lambda text: text.replace("é", "e\u0301", 1),
    "ids with a point": lambda text: text.replace("\n2,", "\n2.0,").replace("\n1,", "\n1.000e+00,"),
}


@pytest.mark.parametrize("text", [MACHINE, NUMBERED], ids=["words", "numbers"])
@pytest.mark.parametrize("saving", SAVINGS)
def test_a_file_as_people_save_it_gives_the_clean_result(read, text, saving):
    assert read(SAVINGS[saving](text)).fingerprint == read(text).fingerprint


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["10", "9", "-3"], [-3, 9, 10]),
        (["2000000000", "0", "7"], [0, 7, 2_000_000_000]),
        (["1", "4", "2"], [1, 2, 4]),
        (["1", f"{2**53 + 1}", f"{2**53}"], [1, 2**53, 2**53 + 1]),
        (["1", f"{10**30}", "2"], [1, 2, 10**30]),
        (["2", "1", "end"], ["2", "1", "end"]),
        (["2", "1.5", "1"], ["2", "1.5", "1"]),
        (["NA", "null", "True"], ["NA", "null", "True"]),
        (["a", "A", "'tis"], ["a", "A", "'tis"]),
    ],
)
def test_labels_are_in_numeric_order_or_as_they_appear(read, cells, labels):
    a, b, c = cells
    chain = read(f"{HEADER}{a},0,{b},1,1\n{c},0,{a},1,3\n{b},0,{c},1,2\n")
    assert list(chain.state_labels) == labels
    assert [-chain.rewards[list(map(str, labels)).index(cell)] for cell in cells] == [1, 2, 3]


def test_repeated_lines_add_up(read):
    chain = read(HEADER + "0,0,0,0.5,2\n0,0,0,0.25,10\n0,0,0,0.25,10\n")
    assert chain.transitions.toarray().tolist() == [[1]] and chain.rewards.tolist() == [-6]


def test_an_infinite_cost_makes_an_action_unavailable(read):
    assert read(MACHINE.replace("1250.5", "inf")).available.tolist() == [[True, False], [False, True]]


@pytest.mark.parametrize(("end", "terminal"), [("scrap", "scrap"), ("scrap", ["scrap"]), (7, 7), (7, ["7"])])
def test_terminal_names_a_destination(read, end, terminal):
    chain = read(f"{HEADER}5,0,{end},1,2\n", terminal=terminal)
    assert chain.terminal.tolist() == [False, True] and chain.rewards.tolist() == [-2, 0]


def test_outcome_picks_one_model(read):
    text = f"idoutcome,{HEADER}3,0,0,0,1,5\n4,0,0,0,1,6\n5,0,0,0,0.5,7\n"
    assert [read(text, outcome=outcome).rewards[0] for outcome in (3, "4")] == [-5, -6]
    assert read(text[: text.index("4,")]).rewards[0] == -5
    for outcome, message in [(None, "3 models.*outcome=: 3, 4, 5"), (0, "no idoutcome 0"), (5, "line 4: .*sums to")]:
        with pytest.raises(ValueError, match=message):
            read(text, outcome=outcome)


def test_a_control_column_gives_a_continuous_chain(read):
    chain = read(CONTROLLED, terminal="b")
    assert isinstance(chain, ContinuousChain)
    assert chain.rewards_at([0, 0, 1], [0.25, 0.75, 0.5]).tolist() == [1, 2.5, 0]
    assert chain.transitions_at([0, 1], 0.25).toarray().tolist() == [[0.625, 0.375], [0, 1]]
    assert read(CONTROLLED + "b,0.3,a,0,9\n", terminal="b").fingerprint == chain.fingerprint


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (HEADER, "line 1: there is nothing below the header"),
        (MACHINE.removeprefix(HEADER), "line 1: there is no header"),
        ("Title\n" + MACHINE.replace("probability", "odds"), "line 2: there is no column for probability"),
        (MACHINE.replace("cost", "cost,reward"), "line 1: the columns 'cost' and 'reward'"),
        (MACHINE.replace("action", "action,control"), "line 1: the columns 'action' and 'control'"),
        (MACHINE.encode("cp1252"), "line 3: this is not UTF-8"),
        (MACHINE.encode("utf-16"), "line 1: this is not UTF-8"),
        (MACHINE.replace("1.5", "1,5"), "line 3: there are 6 cells, but the header has 5"),
        (MACHINE.replace("0.75", "0,75"), "line 2: there are 6 cells"),
        (MACHINE.replace("\n", ",\n").replace("1.5", "1,5"), "line 3: there are 7 cells"),
        (MACHINE.replace(",1.5", ""), "line 3: there are 4 cells"),
        (MACHINE.replace("usé,fix", '"usé,fix'), "line 5: .*close every quote"),
        (MACHINE.replace("1.5", ""), "line 3: the cost is empty"),
        (MACHINE.replace("0.25", ""), "line 3: the probability is empty"),
        (NUMBERED.replace("2,2,", "2,,"), "line 5: the action is empty"),
        (MACHINE.replace("fix", " "), "line 5: the action is empty"),
        ("Title\n\n" + MACHINE.replace("\n", "\n\n").replace("1.5", "n/a"), "line 7: the cost 'n/a' is not a number"),
        (MACHINE.replace("run", '"r\nun"').replace("-4", "NaN"), "line 8: the cost is NaN"),
        (MACHINE.replace("-4", "-inf"), "line 5: the cost is -inf"),
        (MACHINE.replace("0.25", "-0.25"), "line 3: the probability is -0.25"),
        (MACHINE.replace("0.75", "75"), "line 2: the probability is 75"),
        (MACHINE.replace("0.25", "0.35"), "line 2: .*state new, action run sums to 1.1"),
        (MACHINE + ",,,,\nusé,fix,new,1,-4\n", "line 5: .*sums to 2 over this line and 1 more"),
        (MACHINE + "usé,sell,new,0,0\n", "line 6: .*sums to 0"),
        (EUROPEAN.replace("1250,5", "1250.5"), "line 4: the cost '1250.5' does not fit the decimal comma"),
        (HEADER.replace(",", ";") + "0;0;0;1;1.250\n", "line 2: .*'1.250' could mark decimals or thousands"),
        (HEADER + '0,0,0,1,"1,250"\n', "line 2: .*'1,250' could mark decimals or thousands"),
        (MACHINE.replace("fix,new", "fix,neww"), "line 5: state 'neww' is only ever a.*mean 'new'.*terminal="),
        (MACHINE.replace("usé,fix", "Usé,fix"), "line 5: the state 'Usé' looks like another spelling of 'usé'"),
        (MACHINE.replace("usé,run", "usé,Run"), "line 4: the action 'Run' looks like another spelling of 'run'"),
        (CONTROLLED + "b,0,b,1,0\n", "line 6: the controls of state b run from 0 to 0"),
        (CONTROLLED + "b,2,b,1,0\n", "line 6: the control is 2.0, but must be from 0 to 1"),
        (CONTROLLED + "b,0,b,1,0\nb,1,b,0.9,0\n", "line 7: .*state b, control 1.0 sums to 0.9"),
    ],
)
def test_a_fault_is_named_with_its_line(read, text, message):
    with pytest.raises(ValueError, match=f"model.csv.*{message}"):
        read(text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"terminal": "neww"}, "terminal= names 'neww'.*Did you mean 'new'"),
        ({"outcome": 0}, "no idoutcome column"),
        ({"discount": 95}, "discount"),
        ({"name": "model.xlsx"}, "must end in .csv, .tsv or .npz"),
    ],
)
def test_a_bad_option_is_named(read, options, message):
    with pytest.raises(ValueError, match=message):
        read(MACHINE, **options)


def test_a_file_beyond_the_limit_is_refused_unread(read, monkeypatch):
    monkeypatch.setattr(sheet, "MAX_BYTES", 100)
    with pytest.raises(ValueError, match="beyond the limit of 100"):
        read(b"\xff" * 101)


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
def test_an_env_takes_a_path_with_the_keywords_of_read_chain(make, tmp_path):
    (tmp_path / "errand.csv").write_text(HEADER + "far,walk,home,1,3\n")
    chain = make("ControlledChain-v0", chain=tmp_path / "errand.csv", terminal="home", discount=1).unwrapped.chain
    assert (chain.terminal.tolist(), chain.discount) == ([False, True], 1)
    with pytest.raises(ValueError, match="terminal= is for a chain that is read from a table"):
        make("ControlledChain-v0", chain=chain, terminal=0)


PUMP = HEADER + "new,run,damaged,1,0\ndamaged,run,scrap,1,9\ndamaged,fix,new,1,30\n"


def test_the_start_decides_where_an_episode_leads(read):
    assert read(PUMP, terminal="scrap").initial.tolist() == [0.5, 0.5, 0]
    assert solve(read(PUMP, terminal="scrap", initial="new")).gain[0] == pytest.approx(-9 / 2)
    assert solve(read(PUMP, terminal="scrap", initial=["damaged"])).gain[0] == pytest.approx(-9)
    with pytest.raises(ValueError, match=r"initial= names 'nwe'.*states are new"):
        read(PUMP, terminal="scrap", initial="nwe")


@pytest.mark.parametrize("slip", ["damagd", "dämaged", "dammaged", "dmaaged"])
def test_a_state_that_is_one_letter_off_and_never_reached_is_pointed_out(read, slip):
    text = PUMP.replace("damaged,fix", f"{slip},fix")
    with pytest.warns(UserWarning, match=f"line 4: the state '{slip}' looks like another spelling of 'damaged'"):
        read(text, terminal="scrap")
    with warnings.catch_warnings(action="error"):
        assert read(text, terminal="scrap", initial=slip).n_states == 4
        read(HEADER + "stage 1,go,stage 2,1,0\nstateA,go,stateB,1,0\n", terminal=["stage 2", "stateB"])
