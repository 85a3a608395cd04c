"""The Modbus register map. Addresses count from 0, as on the wire."""

from collections.abc import Sequence

from dht.line.plc.handshake import Inputs, Outputs

TRIGGER, ACKNOWLEDGE, PRODUCT, PART, PLC_HEARTBEAT = 0, 1, 2, 3, 5
INPUTS, OUTPUTS = range(6), range(100, 114)
HEARTBEAT, READY, BUSY, FAULT, RESULT_PART, DONE, DECISION = 100, 101, 102, 103, 104, 106, 107
RESULT = range(RESULT_PART, OUTPUTS.stop)  # read whole, or not at all
NAMES = {
    TRIGGER: "trigger",
    ACKNOWLEDGE: "acknowledge",
    PRODUCT: "product",
    PLC_HEARTBEAT: "heartbeat",
}


class RegisterMap:
    def __init__(self, low_word_first: bool = False) -> None:
        self._order = -1 if low_word_first else 1

    def words(self, part: int) -> list[int]:
        return list(divmod(part, 2**16))[:: self._order]

    def number(self, words: Sequence[int]) -> int:
        high, low = words[:: self._order]
        return high * 2**16 + low

    def of_inputs(self, inputs: Inputs) -> list[int]:
        first = inputs.trigger, inputs.acknowledge, inputs.product
        return [*first, *self.words(inputs.part), inputs.heartbeat]

    def of_outputs(self, outputs: Outputs) -> list[int]:
        """The part number stands at both ends of the result, to show a copy that was torn."""
        state = outputs.heartbeat, outputs.ready, outputs.busy, outputs.fault
        part = self.words(outputs.part)
        return [*map(int, state), *part, *outputs.result(), *part]

    def changes(self, inputs: Inputs, address: int, values: Sequence[int]) -> dict[str, int]:
        """The fields of `Inputs` that a write names."""
        registers = self.of_inputs(inputs)
        registers[address : address + len(values)] = values
        named = {NAMES[at]: value for at, value in enumerate(values, address) if at in NAMES}
        return named | {"part": self.number(registers[PART : PART + 2])}
