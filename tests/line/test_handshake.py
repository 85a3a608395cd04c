from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dht.line.plc.handshake import HOLD, Client, Fault, Handshake, Verdict
from dht.line.plc.registers import RegisterMap

PLC, PASS = Client("plc", 1), Verdict("pass")
DEADLINE, WATCHDOG = 0.1, 1.0


def started(in_step=True):
    world = SimpleNamespace(time=0.0, fault=Fault.NONE)

    def fault_for(product):
        return world.fault or (Fault.NONE if product in (1, 2) else Fault.PRODUCT)

    handshake = Handshake(DEADLINE, WATCHDOG, fault_for, lambda: world.time)
    if in_step:
        handshake.write(PLC, trigger=0)
    return handshake, world


def trigger(handshake, part, product=1, client=PLC):
    handshake.write(client, trigger=1, part=part, product=product)
    return handshake.take(0)


def acknowledge(handshake):
    handshake.write(PLC, trigger=0, acknowledge=1)
    handshake.write(PLC, acknowledge=0)


def shown(handshake):
    outputs = handshake.read()
    return outputs.verdict and (outputs.part, outputs.verdict.decision, outputs.verdict.fault)


def test_a_part_goes_from_ready_through_busy_to_a_result_and_back():
    handshake, _ = started()
    assert handshake.read().ready
    cycle = trigger(handshake, 70_000)
    assert RegisterMap().of_outputs(handshake.read())[1:] == [0, 1] + [0] * 11
    handshake.write(PLC, trigger=0)  # a pulse is enough
    handshake.finish(cycle, Verdict("reject", defect=3, regions=2))
    registers = RegisterMap().of_outputs(handshake.read())
    assert registers[1:] == [0, 0, 0, 1, 4464, 1, 2, 1, 0, 3, 2, 1, 4464]
    assert RegisterMap(low_word_first=True).of_outputs(handshake.read())[4:6] == [4464, 1]
    acknowledge(handshake)
    assert RegisterMap().of_outputs(handshake.read())[1:] == [1] + [0] * 12


@pytest.mark.parametrize("is_read_first", [True, False])
def test_a_late_result_never_shows(is_read_first):
    handshake, world = started()
    cycle = trigger(handshake, 5)
    world.time = DEADLINE + 0.001
    if is_read_first:
        assert shown(handshake) == (5, "error", Fault.DEADLINE)
        acknowledge(handshake)
        assert not handshake.read().ready  # its picture would be taken late
        assert trigger(handshake, 6) is None
    assert handshake.finish(cycle, PASS).decision == "error"
    assert shown(handshake)[:2] == (5 + is_read_first, "error")


def test_a_trigger_from_before_a_restart_takes_no_picture():
    handshake, _ = started(in_step=False)
    assert (handshake.read().ready, handshake.read().fault) == (False, Fault.OUT_OF_STEP)
    assert trigger(handshake, 5) is None
    assert shown(handshake) == (5, "error", Fault.OUT_OF_STEP)
    acknowledge(handshake)
    assert handshake.read().ready


@pytest.mark.parametrize(
    ("part", "product", "fault"),
    [(5, 1, Fault.PART_NUMBER), (0, 1, Fault.PART_NUMBER), (6, 9, Fault.PRODUCT)],
)
def test_a_repeated_number_or_an_unknown_product_is_an_error(part, product, fault):
    handshake, _ = started()
    handshake.finish(trigger(handshake, 5), PASS)
    acknowledge(handshake)
    assert trigger(handshake, part, product) is None
    assert shown(handshake) == (part, "error", fault)
    assert [each.part for each in handshake.refused] == [part]


@pytest.mark.parametrize("is_lowered", [True, False])
@pytest.mark.parametrize("is_done", [True, False])
def test_the_next_part_never_meets_the_last_ones_pass(is_lowered, is_done):
    handshake, _ = started()
    cycle = trigger(handshake, 5)
    if is_done:
        handshake.finish(cycle, PASS)
    if is_lowered:
        handshake.write(PLC, trigger=0)
    assert trigger(handshake, 6) is None
    handshake.finish(cycle, PASS)
    assert shown(handshake) == (6, "error", Fault.SEQUENCE)


def test_a_plc_whose_heartbeat_stops_loses_its_result_and_its_next_trigger():
    handshake, world = started()
    handshake.write(PLC, heartbeat=1)
    handshake.finish(trigger(handshake, 5), PASS)
    handshake.write(PLC, trigger=0)
    world.time = WATCHDOG + 0.1
    assert shown(handshake) is None
    assert trigger(handshake, 6) is None  # it may have waited in the network all this time
    assert shown(handshake) == (6, "error", Fault.OUT_OF_STEP)


def test_only_one_connection_writes_at_a_time():
    handshake, world = started()
    again, other = Client("plc", 2), Client("laptop", 3)
    handshake.finish(trigger(handshake, 5), PASS)
    assert not handshake.write(again, part=6)
    assert not handshake.write(other, acknowledge=1)
    handshake.leave(PLC)
    assert handshake.write(again, trigger=0)
    assert shown(handshake) == (5, "pass", Fault.NONE)
    world.time = HOLD + 0.1
    assert handshake.write(other, part=5)
    assert shown(handshake) is None


def test_a_stop_ends_the_part_under_way():
    handshake, _ = started()
    cycle = trigger(handshake, 5)
    handshake.close()
    assert handshake.finish(cycle, PASS) == Verdict("error", Fault.STATION)


WRITES = st.fixed_dictionaries(
    {},
    optional={
        "trigger": st.integers(0, 1),
        "acknowledge": st.sampled_from([0, 0, 1]),
        "part": st.integers(0, 4),
        "product": st.integers(1, 3),
    },
)
STEPS = st.one_of(WRITES, st.sampled_from(["work", "work", "wait", "fail", "mend", "orderly"]))


@settings(max_examples=150)
@given(st.lists(STEPS, min_size=10, max_size=40))
def test_in_any_order_of_events_a_pass_is_the_newest_triggers_and_in_time(steps):
    handshake, world = started()
    newest, passed, triggers, accounted = None, None, 0, 0
    for at, step in enumerate(steps):
        writes = [step] if isinstance(step, dict) else []
        if step == "orderly":
            writes = [{"trigger": 0, "acknowledge": 1}, {"acknowledge": 0}]
            writes.append({"trigger": 1, "part": 10 + at, "product": 1})
        for values in writes:
            before = handshake.inputs
            handshake.write(PLC, **values)
            after = handshake.inputs
            asked = after.part, after.product
            if after.trigger and (not before.trigger or asked != (before.part, before.product)):
                newest, triggers = (triggers, *asked, world.time, world.fault), triggers + 1
                passed = None
        if step == "work" and (cycle := handshake.take(0)):
            accounted += 1
            if handshake.finish(cycle, PASS) == PASS:
                passed = newest
                assert newest[1:] == (cycle.part, cycle.product, cycle.started, Fault.NONE)
                assert world.time <= cycle.started + DEADLINE
        world.time += 0.06 * (step == "wait")
        world.fault = {"fail": Fault.CAMERA, "mend": Fault.NONE}.get(str(step), world.fault)
        if (result := shown(handshake)) and result[1] == "pass":
            assert passed and passed[1] == result[0]
    assert accounted + len(handshake.refused) + bool(handshake.take(0)) == triggers
