"""The consumer, beside other Nakadi clients and the limits of the machine."""
