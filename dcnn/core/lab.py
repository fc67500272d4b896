import os


def P(name, default):
    return type(default)(float(os.environ[name])) if name in os.environ else default
