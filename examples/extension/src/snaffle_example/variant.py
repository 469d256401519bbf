from msgspec.structs import replace

from snaffle.extend import Invocation, ObservationMechanism, Output, Variant


class Labelled(Variant[ObservationMechanism]):
    """An observation module that heads each result with its tool and outcome."""

    def before(self, call: Invocation) -> None:
        for mechanism in self.mechanisms:
            mechanism.before(call)

    async def show(self, call: Invocation, output: Output) -> Output:
        for mechanism in self.mechanisms:
            output = await mechanism.show(call, output)
        return replace(output, text=f"[{call.name}: {'failed' if output.is_error else 'ok'}]\n{output.text}")
