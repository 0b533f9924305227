from libc.stdint cimport uint64_t

from spanloom.model._columns cimport Slice

cdef bytes interned_text(dict interned, int table, uint64_t iid)
cdef tuple annotation(dict interned, Slice rest, int depth)
cdef bytes written_as_json(object value)
