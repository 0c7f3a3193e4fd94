"""Gathers what events, spans, logs and the tasks themselves say about one pool."""

import logging
import os
from array import array
from collections import Counter, defaultdict
from contextvars import ContextVar

from opentelemetry.sdk.trace import SpanProcessor

from glasspool.hooks import Hook

# The calls that the current task or thread is about to submit, in order.
submitting = ContextVar("submitting")


class Witness(SpanProcessor, logging.Handler, Hook):
    """Keeps details for one round only, so that its own memory is flat."""

    def __init__(self, pool, evidence, complain):
        logging.Handler.__init__(self)
        self.totals = Counter()  # Since the start, by the metric and label that should agree.
        self.living = set()
        self._name, self._abort = pool.name, pool.abort
        self._evidence = evidence
        self._complain = complain
        self.forget()
        pool.attach(self)
        pool.on("task:queued", self._queued)
        pool.on("task:started", self._started)
        pool.on("task:progress", self._advanced)
        pool.on("task:finished", self._finished)
        pool.on("worker:rejected", self._rejected)
        pool.on("worker:timeout", lambda event: self.timeouts.update([event.task_id]))
        pool.on("worker:ready", self._ready)
        pool.on("worker:respawned", lambda _: self.totals.update([("worker_respawns_total",)]))
        pool.on("worker:crash", self._ended)
        pool.on("worker:exit", self._ended)

    def forget(self):
        self.calls = {}
        self.ends = {}
        self.displaced = 0
        self.timeouts = Counter()
        self.refusals = Counter()
        self.spans = defaultdict(list)
        self.inner_spans = defaultdict(list)
        self.logs = defaultdict(list)

    def take_runs(self):
        runs = Counter(array("Q", self._evidence.read_bytes()))
        os.truncate(self._evidence, 0)
        return runs

    def submitted(self, task, task_id):
        """Only a hook learns a task's id in its caller's context, which ties it to a call."""
        if call := next(submitting.get(), None):
            self.calls[task_id], call.submitted, call.task_id = call, True, task_id

    def _call_of(self, event):
        call = self.calls.get(event.task_id)
        if call is None:
            self._complain(f"an event for no call: {event}")
        elif event.labels != call.labels:
            self._complain(f"an event lacks the labels {call.labels}: {event}")
        return call

    def _queued(self, event):
        self._call_of(event).queued = True

    def _started(self, event):
        call = self._call_of(event)
        call.started += 1
        if call.aborted_at_start:
            call.given_up = self._abort(event.task_id)
        if call.finished:
            self._complain(f"started after it finished: {event}")

    def _advanced(self, event):
        call = self._call_of(event)
        if call.finished or event.total != call.serial or event.done <= (call.progress or 0):
            self._complain(f"progress that is late, out of order or another task's: {event}")
        call.progress = event.done

    def _finished(self, event):
        call = self._call_of(event)
        if call.finished:
            self._complain(f"finished twice: {call.finished} and {event}")
        call.finished = event

    def _rejected(self, event):
        # Only `fair_by` refuses a task that is already in the queue for its depth.
        self.displaced += self._call_of(event).queued and event.reason == "queue-depth"
        self.refusals[event.task_id] += 1
        self.totals["rejections_total", event.reason] += 1

    def _ready(self, event):
        self.living.add(event.pid)
        self.totals["worker_startup_seconds_count",] += 1

    def _ended(self, event):
        if event.pid in self.ends:
            self._complain(f"a worker ended twice: {self.ends[event.pid]} and {event}")
        self.ends[event.pid or object()] = event
        self.living.discard(event.pid)
        if event.name == "worker:crash":
            self.totals["worker_crashes_total", event.cause] += 1
            for task_id, labels in zip(event.task_ids, event.labels, strict=True):
                if task_id in self.calls and labels != self.calls[task_id].labels:
                    self._complain(f"a crash has the wrong labels: {event}")
        else:
            self.totals["worker_exits_total", event.reason] += 1

    def on_end(self, span):
        attributes = span.attributes
        if span.name == "inner":
            self.inner_spans[attributes["serial"]].append(span.parent.span_id)
        else:
            said = attributes["glasspool.task.outcome"], span.context.span_id
            self.spans[attributes["glasspool.task.id"]].append(said)

    def emit(self, record):
        if record.glasspool_pool == self._name:
            self.logs[record.serial].append(record.glasspool_task_id)
