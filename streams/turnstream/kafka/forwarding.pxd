cpdef forwarded_from(record)
