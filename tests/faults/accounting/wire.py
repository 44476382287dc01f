"""Telling Kafka's requests apart at a proxy: four bytes of length, then two that name the request."""


def ends_transaction(request):
    return request[4:6] == (26).to_bytes(2) and int.from_bytes(request[:4]) == len(request) - 4


def produces(request):
    return request[4:6] == (0).to_bytes(2)
