"""The exception type for invalid input and configuration."""


class UserError(ValueError):
    """Invalid input or configuration.

    The message is one line that names the file, the location in it and the fix. The command line
    prints it without a traceback.

    Examples
    --------
    >>> isinstance(UserError("rna.csv, line 3: duplicate ID 's1'. Remove one row."), ValueError)
    True
    """
