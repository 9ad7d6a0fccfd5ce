"""The history of one parameter's kept gradient: whether it is still adding up, has been used, or is mixed.

A gradient adds up until its parameter changes. It is then *spent*: the next backward pass starts a new one, or
drops it if that pass reaches only the parameter's companions. A sum is *mixed* if a parameter of an earlier pass was
updated before a later pass added to it, as when a GAN's generator leaves its gradient on the discriminator.
"""

from ..core.node import clock

type Company = frozenset[Ledger]  # The parameters that one pass reached, or that one optimizer has.
_NOBODY: Company = frozenset()


class Latest:
    """When any parameter was last reached and last updated. Most questions need look no further."""

    reached_at = 0
    updated_at = 0


latest = Latest()


class Ledger:
    __slots__ = (
        "updated_at", "reached_at", "spent_at", "read_at",
        "passes", "stepped_with", "applied_by", "is_mixed", "is_zeroed",
    )  # fmt: skip

    def __init__(self) -> None:
        self.updated_at = 0
        self.reached_at = 0
        self.begin(is_zeroed=False)

    def alone(self) -> Ledger:
        """The same state without the companions or the times, for a copy of the parameter."""
        twin = Ledger()
        twin.spent_at = min(self.spent_at, 1)
        twin.applied_by, twin.is_mixed = self.applied_by, self.is_mixed
        return twin

    # Questions

    def is_overtaken(self) -> bool:
        """Whether the sum would be mixed if a pass added to it now."""
        if self.is_zeroed or self.spent_at:
            return False
        for company, time in self.passes.items():
            if time > latest.updated_at:
                break
            if any(other.updated_at > time for other in company):
                return True
        return False

    def is_dropped(self) -> bool:
        """Whether the gradient is spent, and a later pass has reached a companion in place of this parameter."""
        if not self.spent_at or latest.reached_at < self.spent_at:
            return False
        return any(map(self.is_passed_over, (*self.passes, self.stepped_with)))

    def is_passed_over(self, company: Company) -> bool:
        return any(other.reached_at > self.spent_at for other in company)

    def was_read_too_late(self) -> bool:
        """Whether the gradient was read when it was spent, and another pass had run since."""
        return 0 < self.spent_at < self.read_at

    # Entries

    def begin(self, is_zeroed: bool) -> None:
        """Start a new sum. One that begins with `zero_grad` is PyTorch's whatever happens, and so is never mixed."""
        self.is_zeroed = is_zeroed
        self.is_mixed = False
        self.passes: dict[Company, int] = {}  # When each company first added to it.
        self.spent_at = 0
        self.read_at = 0  # The time of the latest pass when it was last read.
        self.stepped_with = _NOBODY
        self.applied_by: tuple[int, ...] = ()

    def note_pass(self, company: Company, is_first: bool) -> None:
        if not is_first:
            self.is_mixed = self.is_mixed or self.is_overtaken()
        elif self.spent_at or self.passes:
            self.begin(is_zeroed=False)
        self.reached_at = latest.reached_at = clock()
        if not self.is_mixed and company not in self.passes:
            self.passes[company] = self.reached_at

    def note_read(self) -> None:
        self.read_at = latest.reached_at

    def note_update(self) -> None:
        self.updated_at = latest.updated_at = clock()
        if not self.spent_at:
            self.spent_at = self.updated_at

    def note_step(self, optimizer: int, company: Company) -> None:
        self.applied_by += (optimizer,)
        self.stepped_with = company

    def note_assignment(self) -> None:
        """A sum that is still adding up keeps its history, since the new value is usually made from it."""
        if self.spent_at or self.is_mixed:
            self.begin(is_zeroed=False)

    def note_rejection(self, company: Company) -> None:
        """A gradient was not finite. Those of the same passes can be looked at or mended, but no more is added."""
        for ledger in {self}.union(*self.passes):
            ledger.spent_at = ledger.spent_at or clock()
            ledger.stepped_with |= company
