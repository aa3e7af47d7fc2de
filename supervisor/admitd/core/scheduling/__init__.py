"""The order of the queue, admission, and what follows from the end of a job."""
