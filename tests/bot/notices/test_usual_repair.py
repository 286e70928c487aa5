from bot.model.units import HOUR, MINUTE
from tests.support.block_kit import text_of
from tests.support.objects import node


async def test_it_says_how_long_repairs_take_here_and_time_alone_edits_nothing(slack, timeline):
    bot, cluster = await timeline([node(f"n{number}") for number in range(9)])
    for number in range(6):
        for ready in ("Unknown", "True"):
            cluster.put(node(f"n{number}", ready=ready))
            await bot.run(3 * HOUR, every=HOUR)
    assert not [message for message in slack.messages if "usually" in text_of(message)]
    cluster.put(*(node(f"n{number}", ready="Unknown") for number in (6, 7, 8)))
    await bot.run(3 * MINUTE, every=MINUTE)
    bot.restart()
    await bot.run(12 * HOUR, every=3 * HOUR)
    parent = slack.parents()[-1]
    assert "Nodes here are usually back in about 3 h." in text_of(parent) and parent["edits"] == 0
