"""The scenes: each character's appearance and key poses."""

from dataclasses import dataclass

from .body import Appearance
from .motion import Character, KeyPose

# fmt: off
JACKET = Appearance(skin=(.4, .215, .145), hair=(.03, .02, .012), top=(.018, .02, .024),
              trousers=(.045, .075, .135), shoes=(.55, .55, .53), shirt=(.3, .3, .31), girth=1.05)
T_SHIRT = Appearance(skin=(.36, .195, .125), hair=(.012, .01, .009), top=(.56, .56, .54),
               trousers=(.02, .022, .028), shoes=(.03, .03, .03), cuff=1.24)
SWEATER = Appearance(skin=(.42, .235, .165), hair=(.09, .055, .025), top=(.04, .07, .125),
               trousers=(.2, .165, .11), shoes=(.05, .03, .02), girth=.97)
# fmt: on


@dataclass(frozen=True)
class Scene:
    seconds: float
    characters: list[Character]
    impact_times: tuple[float, ...] = ()  # in seconds, for the audio


def create_brawl() -> Scene:
    """Return a scene in which two characters fight from 2.7 s to 6.4 s, and a third intervenes."""
    collar, chest, head, neck = "their collar", "their chest", "their head", "their neck"
    ribs, shoulder = "their ribs", "their shoulder"
    # fmt: off
    #        time      x     z  left      right     bow lean twist crouch nod
    attacker = Character(JACKET, kicks=[5.72], key_poses=[
        KeyPose(0.00, -2.00,  .35),
        KeyPose(2.00,  -.50,  .15),
        KeyPose(2.55,  -.45,  .15, "down",   "down"),
        KeyPose(2.72,  -.42,  .15, "up",     "up",      -4,   0,    0, .05),
        KeyPose(2.90,  -.10,  .12, chest,    chest,     24,   0,    0, .10),   # shoves
        KeyPose(3.12,   .15,  .10, "up",     "back",     6,   8,  -40, .08),
        KeyPose(3.32,   .50,  .08, "low",    head,      26, -10,   35, .12),   # swings
        KeyPose(3.45,   .55,  .10, "out",    "across",  30, -14,   50, .12),
        KeyPose(3.70,   .35,  .15, "up",     "low",      8,   0,    0, .07),
        KeyPose(3.85,   .05,  .25, "out",    "cover",  -18, -18,   30, .08, -20),  # is hit
        KeyPose(4.10,  -.25,  .35, collar,   "back",    14,   6,  -30, .10),
        KeyPose(4.28,  -.25,  .45, collar,   head,      24,  -8,   25, .12),
        KeyPose(4.50,  -.45,  .30, neck,     shoulder,  32,  12,  -10, .15),   # they grapple
        KeyPose(4.75,  -.60, -.10, neck,     "back",    20,  14,  -40, .12),
        KeyPose(4.92,  -.50, -.15, neck,     ribs,      32, -10,   25, .15),
        KeyPose(5.10,  -.35,  .05, neck,     "back",    16,  10,  -40, .10),
        KeyPose(5.27,  -.20,  .15, collar,   head,      28, -10,   35, .13),
        KeyPose(5.48,  -.15,  .20, "up",     "low",      8,   0,    0, .07),
        KeyPose(5.72,   .00,  .20, "up",     "out",    -22,   8,   10, .05, 22),   # kicks
        KeyPose(6.00,   .25,  .20, "up",     "back",    14,   6,  -35, .10),
        KeyPose(6.18,   .30,  .20, "low",    head,      24,  -8,   30, .10),
        KeyPose(6.50,  -.30,  .30, "low",    "low",     -8,   0,    0, .05),   # is pushed away
        KeyPose(6.90,  -.55,  .35),
        KeyPose(7.50,  -.70,  .42, facing=10),
        KeyPose(8.00,  -.95,  .55, facing=-65),
        KeyPose(9.00, -1.65,  .85, facing=-70),
    ])
    defender = Character(T_SHIRT, key_poses=[
        KeyPose(0.00,   .45,  .10, nod=12, facing=-50),
        KeyPose(1.50,   .45,  .10, facing=-75),
        KeyPose(2.30,   .45,  .10, "down",   "talk"),
        KeyPose(2.82,   .45,  .10, "low",    "talk",     0,   0,    0, .04),
        KeyPose(3.02,   .90,  .05, "out",    "up",     -22,   6,   10, .07, 25),
        KeyPose(3.28,  1.15,  .00, "up",     "up",       4,   0,    0, .09),
        KeyPose(3.42,  1.30, -.05, "cover",  "out",    -14,  22,  -35, .12, -18),
        KeyPose(3.60,  1.15,  .00, "up",     "back",    10,  10,  -40, .11),
        KeyPose(3.78,   .80,  .10, "low",    head,      28, -10,   38, .12),   # hits back
        KeyPose(3.98,   .50,  .15, "back",   collar,    22,  -6,   25, .10),
        KeyPose(4.14,   .35,  .20, head,     collar,    24,   8,  -25, .12),
        KeyPose(4.36,   .40,  .15, shoulder, collar,     4,  18,  -20, .10, -12),
        KeyPose(4.55,   .15,  .30, ribs,     shoulder,  44,   0,    0, .17),
        KeyPose(4.78,   .00,  .35, ribs,     ribs,      56, -12,   15, .20),
        KeyPose(4.98,   .20,  .25, shoulder, "belly",   62,  10,  -15, .17, 12),
        KeyPose(5.20,   .45,  .15, collar,   "cover",   36,  -6,   10, .14),
        KeyPose(5.38,   .75,  .10, "cover",  "out",     10,  22,  -30, .12, -15),
        KeyPose(5.68,   .85,  .15, "cover",  "up",      22,   0,    0, .10),
        KeyPose(5.88,  1.20,  .12, "belly",  "out",     50,  -8,   10, .17, 10),
        KeyPose(6.15,  1.15,  .15, "cover",  "cover",   34,   8,  -10, .13),
        KeyPose(6.45,  1.45,  .10, "cover",  "low",     14,  12,  -15, .06),
        KeyPose(6.90,  1.52,  .10, "down",   "belly",   10),
        KeyPose(9.00,  1.55,  .10, nod=10, facing=-60),
    ])
    friend = Character(SWEATER, key_poses=[
        KeyPose(0.00,  1.30, -1.30, facing=-30),
        KeyPose(3.10,  1.30, -1.30),
        KeyPose(3.80,  1.00, -1.10, "low",    "low",      8,   0,    0, .05),
        KeyPose(4.50,   .35,  -.65, "up",     "up",      14,   0,    0, .08),
        KeyPose(4.85,   .10,  -.60, shoulder, collar,    22,   8,   10, .11),
        KeyPose(5.20,   .25,  -.50, "up",     shoulder,   6, -10,  -15, .09),
        KeyPose(5.70,   .55,  -.60, "out",    "up",       8,   6,   10, .08),
        KeyPose(6.15,   .65,  -.25, chest,    shoulder,  22,   0,    0, .10),
        KeyPose(6.45,   .35,   .00, chest,    chest,     20,   0,    0, .07),
        KeyPose(6.95,   .45,  -.15),
        KeyPose(8.00,   .55,  -.30, facing=10),
        KeyPose(9.00,   .65,  -.35, facing=55),
    ])
    # fmt: on
    attacker.opponent, defender.opponent, friend.opponent = defender, attacker, attacker
    impact_times = (2.88, 3.32, 3.78, 4.14, 4.28, 4.92, 5.27, 5.72, 6.18)
    return Scene(9, [attacker, defender, friend], impact_times)


def create_greeting() -> Scene:
    """Return a harmless scene in which two characters meet, wave and talk."""
    # fmt: off
    walker = Character(JACKET, key_poses=[
        KeyPose(0.0, -2.6, .5), KeyPose(2.4, -.6, .2), KeyPose(3.4, -.55, .2, "down", "talk"),
        KeyPose(4.2, -.55, .2, "talk", "talk", nod=6), KeyPose(5.0, -.55, .2),
    ])
    friend = Character(SWEATER, key_poses=[
        KeyPose(0.0, .7, 0), KeyPose(0.5, .7, 0), KeyPose(1.1, .7, 0, "down", "wave"),
        KeyPose(1.6, .7, 0, "down", "wave"), KeyPose(2.3, .7, 0), KeyPose(5.0, .65, 0, nod=5),
    ])
    # fmt: on
    walker.opponent, friend.opponent = friend, walker
    return Scene(5, [walker, friend])
