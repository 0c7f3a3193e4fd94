"""A Flask application whose request threads share one executor in each server process.

gunicorn --workers 2 --threads 8 --preload examples.flask_app:app
curl localhost:8000/factors/600851475143
"""

import math

from flask import Flask
from flask.typing import ResponseReturnValue

from glasspool import Executor, RejectedError, TaskTimeoutError, check_cancelled

app = Flask(__name__)
# Starts on first use, which is after gunicorn has forked.
executor = Executor(2, timeout=1, max_queue=2)


def factorize(number: int) -> list[int]:
    factors, divisor = [], 2
    while divisor * divisor <= number:
        check_cancelled()
        if number % divisor:
            divisor += 1
        else:
            factors.append(divisor)
            number //= divisor
    return [*factors, number]


@app.get("/factors/<int(min=2):number>")
def factors(number: int) -> ResponseReturnValue:
    return {"factors": executor.run(factorize, number)}


@app.errorhandler(RejectedError)
def busy(error: RejectedError) -> ResponseReturnValue:
    return {"error": error.reason}, 503, {"Retry-After": str(max(1, math.ceil(error.retry_after)))}


@app.errorhandler(TaskTimeoutError)
def too_slow(error: TaskTimeoutError) -> ResponseReturnValue:
    return {"error": "timeout"}, 504
