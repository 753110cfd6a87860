"""The class lists of the papers, for `::only=@NAME` and `::without=@NAME`."""


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split(", "))


PRESETS = {
    # The 8 classes of UCF101 and HMDB51 that show the same actions (the atypical-video paper).
    "ucf101_overlap": _names("Archery, BaseballPitch, Basketball, Biking, GolfSwing, HorseRiding, PullUps, PushUps"),
    "hmdb51_overlap": _names("shoot_bow, swing_baseball, shoot_ball, ride_bike, golf, ride_horse, pullup, pushup"),
    # The 12 that SOAR's released code can drop from HMDB51.
    "hmdb51_soar_overlap": _names(
        "climb, fencing, golf, kick_ball, pullup, punch, pushup, ride_bike, ride_horse, shoot_ball, shoot_bow, walk"
    ),
    # The classes of Moments in Time v2 that the atypical-video paper tests on.
    "mit33": _names(
        "burying, covering, flooding, submerging, breaking, destroying, competing, giggling, flicking, locking, "
        "flipping, sewing, clipping, constructing, screwing, shrugging, cracking, scratching, selling, clinging, "
        "bubbling, joining, kneeling, peeling, wetting, inflating, launching, leaking, overflowing, storming, "
        "combusting, cramming, burning"
    ),
    # The 96 that it drops from Kinetics-400. These follow its appendix's indices, since the names there do not match.
    "kinetics_overlap": _names(
        "applauding, archery, belly dancing, bench pressing, biking through snow, blowing out candles, bowling, "
        "brushing hair, bungee jumping, cartwheeling, catching or throwing baseball, catching or throwing frisbee, "
        "clapping, climbing a rope, climbing ladder, climbing tree, crawling baby, dining, diving cliff, dribbling "
        "basketball, drinking, drinking beer, drinking shots, dunking basketball, dying hair, eating burger, eating "
        "cake, eating carrots, eating chips, eating doughnuts, eating hotdog, eating ice cream, eating spaghetti, "
        "eating watermelon, getting a haircut, golf chipping, golf driving, golf putting, gymnastics tumbling, hammer "
        "throw, high jump, hitting baseball, hockey stop, hugging, hula hooping, javelin throw, juggling balls, "
        "juggling soccer ball, kicking field goal, kicking soccer ball, kissing, krumping, laughing, long jump, "
        "making pizza, playing basketball, playing bass guitar, playing cello, playing cricket, playing drums, "
        "playing flute, playing guitar, playing kickball, playing piano, playing tennis, playing violin, playing "
        "volleyball, pull ups, punching bag, punching person (boxing), push up, riding or walking with horse, rock "
        "climbing, shooting basketball, shooting goal (soccer), situp, skateboarding, ski jumping, skiing (not slalom "
        "or crosscountry), skiing crosscountry, skiing slalom, skipping rope, skydiving, snowboarding, snowkiting, "
        "somersaulting, springboard diving, squat, swimming backstroke, swimming breast stroke, sword fighting, "
        "throwing ball, triple jump, walking the dog, wrestling, writing"
    ),
    # The Kinetics and Mimetics classes of DEAR and of Table 3 in SOAR.
    "kinetics10": _names(
        "canoeing or kayaking, climbing a rope, driving car, golf driving, opening bottle, playing piano, playing "
        "volleyball, shooting goal (soccer), surfing water, writing"
    ),
}
