cdef enum:
    NOT_STARTED = -1
    EVENT_TIME = 0
    EVENT_PC = 1
    SYNC_CYCLES = 262144

    WINDOW_LANE = 8
    CALL_LANE = 9
    FIRST_PAIR_LANE = 10
    MOST_PAIRS = 4
    LANES = 14

    DEEPEST_CALL = 1024
    MOST_HOLES = 10000
    MOST_UNNAMED_CALLS = 1048576
    MOST_ADDRESSES = 16777216  # of one core's calls and returns; later functions go unnamed
    MOST_WORDS_BEFORE_START = 1048576
