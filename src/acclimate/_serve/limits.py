"""What one request may ask of the service, and the refusal of one that it will not answer."""

MOST_BODY_BYTES = 32 * 2**20
MOST_IMAGES = 64
MOST_BOXES = 500
# Of one picture, of all of a request's pictures, and of all of its boxes, which are in memory at once.
MOST_PIXELS = 64_000_000
MOST_PIXELS_IN_ALL = 4 * MOST_PIXELS
MOST_PIXELS_IN_BOXES = 2 * MOST_PIXELS
# In seconds: a pause in sending, and the sending of a whole body.
LONGEST_PAUSE = 10
LONGEST_UPLOAD = 60
# Over all requests: those that have arrived and wait for their answers, and the bytes of those and of any on their way.
MOST_WAITING = 32
MOST_HELD_BYTES = 16 * MOST_BODY_BYTES


class RefusalError(Exception):
    """The HTTP `status` to answer a request with. The message names the cause, for its sender."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
