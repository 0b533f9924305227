# The indexes of the labels that `KNOWN` lists.
cdef enum:
    NO_LABEL, NAME_IS, TYPE_IS, BACKEND_IS, CHILD, EXECUTION_OF, START, END
    NETWORK, INFERENCE, WORKLOAD, WORKLOAD_EXECUTION, UNNAMED

cdef enum:
    LABEL_RECORD, ENTITY_RECORD, CLASS_RECORD, RELATIONSHIP_RECORD, EVENT_RECORD

cdef enum:
    RETENTION, EXECUTION, DATA, LABELLING

cdef enum:
    LONGEST_PACKET = 16777216
    MOST_ENTRIES = 4194304
    # Only an input or an output has more: it gets a new one for each inference.
    MOST_LASTING_WORKLOADS = 4096
