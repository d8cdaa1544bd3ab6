"""The names in pickles of models that release 0.1.0 patched. Their norms are read again."""

from ._reading.runner import Readers, Runner


class Form:
    """Takes the fields that a pickle has, and keeps none."""

    def __new__(cls, *_fields: object) -> "Form":  # noqa: PYI034
        return super().__new__(cls)


Rounding = Form


def runner_of(_form: Form, _activation: str) -> Runner:
    return Runner(Readers())
