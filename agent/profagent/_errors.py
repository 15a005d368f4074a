"""Outcomes that the user is told of in one line, without a traceback."""


class Failure(Exception):
    pass


class BadRequest(Failure):
    pass


class BadSiteFile(Failure):
    pass


class NoSuchRun(Failure):
    pass


class Unreadable(Failure):
    """A file that is damaged, of an unknown format, or past a limit."""


class NotATrace(Unreadable):
    pass
