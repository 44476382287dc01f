from turnstream.couriers.kafka import KafkaCourier as Courier

__all__ = ["Courier"]
