from turnstream.kafka.forwarding cimport forwarded_from
