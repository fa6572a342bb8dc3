# In place of Kedro's verbose default. `kedro run` prints omicweave's own messages.
version: 1
disable_existing_loggers: false
