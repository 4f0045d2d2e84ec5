from datetime import timedelta


def ms(count):
    return timedelta(milliseconds=count)


def pairs(driver, topic="out"):
    return [(record.key, record.value) for record in driver.read(topic)]


def triples(driver, topic="out"):
    return [(record.key, record.value, record.timestamp_ms) for record in driver.read(topic)]


def values(driver, topic="out"):
    return [record.value for record in driver.read(topic)]
