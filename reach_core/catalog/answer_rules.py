"""How the answers of a card, or of one of its entrypoints, are checked and shaped."""

from agent_reach.errors import Violation
from agent_reach.resources import Capability, Effect, Entrypoint
from agent_reach.resources.capability import DEFAULT_RESULT_BYTES, ResultShape
from reach_core.catalog.conversions import ConversionStep, compile_steps
from reach_core.catalog.faults import noting
from reach_core.catalog.schemas import Schema
from reach_core.expressions import Condition, Projection, condition, projection
from reach_core.hidden_fields import HiddenFields, HiddenInMcpResult

_USUAL_HEADERS = ("location", "link", "x-total-count", "content-range")
_UNSHAPED = ResultShape()


class AnswerRules:
    """The compiled rules. Each one that does not compile is added to `faults`."""

    def __init__(
        self, card: Capability, faults: list[Violation], entrypoint: Entrypoint | None = None
    ) -> None:
        own = entrypoint or card
        usual = card.result or _UNSHAPED
        result = own.result or usual
        reshapes = result is not usual and bool(result.select or result.convert)
        shape = result if reshapes else usual
        self.is_read = card.effect is Effect.READ
        self.reshapes = bool(shape.select or shape.convert or usual.hide or result.hide)
        self.note = result.note or usual.note
        self.stated_limit = result.max_bytes or usual.max_bytes
        self.max_bytes = self.stated_limit or DEFAULT_RESULT_BYTES
        self.model_bytes = result.model_bytes or usual.model_bytes
        named = map(str.lower, result.headers or usual.headers)
        hide = [name.lower() for name in (*usual.hide, *result.hide)]
        is_result = any(each.mcp and not each.mcp.tool for each in card.entrypoints)
        self.hidden = (HiddenInMcpResult if is_result else HiddenFields)(hide) if hide else None
        self.headers = tuple(h for h in dict.fromkeys([*_USUAL_HEADERS, *named]) if h not in hide)
        self.freshness = own.freshness or card.freshness
        self.output: Schema | None = None
        self.select: Projection | None = None
        self.convert: list[ConversionStep] = []
        self.refused: Condition | None = None
        self.refusal_message: Projection | None = None
        self.data_time: Projection | None = None

        # An entrypoint that reshapes has answers of another form, so the schema does not apply.
        if card.output_schema and not reshapes:
            with noting(faults, "/output_schema"):
                self.output = Schema(card.output_schema)
        if shape.select:
            with noting(faults, "/result/select"):
                self.select = projection(shape.select)
        if shape.convert:
            with noting(faults, "/result/convert"):
                cleaning, converting = compile_steps(shape.convert)
                self.convert = cleaning + converting
        if refusal := own.refusal or card.refusal:
            with noting(faults, "/refusal/when"):
                self.refused = condition(refusal.when, ("result",), codes=True)
            with noting(faults, "/refusal/message"):
                self.refusal_message = projection(refusal.message) if refusal.message else None
        if self.freshness:
            with noting(faults, "/freshness/field"):
                self.data_time = projection(self.freshness.field)
