"""A plain handler, which reads the pipeline's results from Nakadi."""

from collections import Counter, defaultdict

from nakadipy import AfterBatchAction, Handler

FIGURES = ("flights", "distance", "dep_delay_sum")


class Report(Handler):
    """Keeps the totals of each carrier and day.

    An event has a day's totals so far, and can come twice, so the one with most flights counts.
    """

    def __init__(self):
        self.days = {}

    def handle(self, events, info):
        days = dict(self.days)  # another thread reads them
        for event in events:
            key = event["carrier"], event["day"]
            known = days.get(key, event)
            days[key] = max(known, event, key=lambda each: each["flights"])
        self.days = days
        return AfterBatchAction.CONTINUE

    def totals(self):
        totals = defaultdict(Counter)
        for (carrier, _), day in sorted(self.days.items()):
            totals[carrier].update({name: day[name] for name in FIGURES})
        return {carrier: dict(figures) for carrier, figures in totals.items()}

    def flights(self):
        return sum(day["flights"] for day in self.days.values())
