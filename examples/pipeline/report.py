"""A plain handler, which reads the pipeline's results from Nakadi."""

from collections import Counter, defaultdict

from nakadipy import AfterBatchAction, Handler

FIGURES = ("flights", "distance", "dep_delay_sum")


class Report(Handler):
    """Keeps the totals of each carrier and day.

    An event has a day's final totals. It can come twice, which then changes nothing.
    """

    def __init__(self):
        self.days = {}

    def handle(self, events, info):
        # A new dict, because another thread reads the old one.
        self.days = self.days | {(event["carrier"], event["day"]): event for event in events}
        return AfterBatchAction.CONTINUE

    def totals(self):
        totals = defaultdict(Counter)
        for (carrier, _), day in sorted(self.days.items()):
            totals[carrier].update({name: day[name] for name in FIGURES})
        return {carrier: dict(figures) for carrier, figures in totals.items()}

    def flights(self):
        return sum(day["flights"] for day in self.days.values())
