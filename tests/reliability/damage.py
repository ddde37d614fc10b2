"""Random changes to JSON and to bytes."""

import copy

ODD = [None, True, -1, 0, 1, 1.5, 10**400, "", " ", "x", "{}", "\ud83d", [], [1], [{}], [[]], {}]


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def mutate(events, chance, odd):
    """Replace, graft, repeat or remove one value, anywhere."""
    found = list(places(events))
    (holder, key), (donor, given) = chance.choice(found), chance.choice(found)
    move = chance.randrange(5)
    if move < 2:
        holder[key] = copy.deepcopy(odd)
    elif move == 2:
        holder[key] = copy.deepcopy(donor[given])
    elif move == 3 and isinstance(holder, list):
        holder.insert(chance.randrange(len(holder)), copy.deepcopy(holder[key]))
    elif holder is not events or len(events) > 1:
        del holder[key]


def corrupt(body, chance, fragments):
    start = chance.randrange(len(body) + 1)
    end = start + chance.choice([0, 1, 1, 8, 200, len(body)])
    return body[:start] + chance.choice([b"", chance.randbytes(1), *fragments]) + body[end:]
