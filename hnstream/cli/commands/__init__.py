"""One module per command. A command's docstring is its help text."""

from hnstream.cli.commands.adjust import adjust_points
from hnstream.cli.commands.backup import create_backup, restore_backup
from hnstream.cli.commands.central import print_centrality
from hnstream.cli.commands.compare import compare_players
from hnstream.cli.commands.correct import correct_games
from hnstream.cli.commands.delete_pool import delete_pool
from hnstream.cli.commands.demo import start_demo
from hnstream.cli.commands.evaluate import evaluate_file
from hnstream.cli.commands.export import export_pool
from hnstream.cli.commands.join import join_group
from hnstream.cli.commands.merge import merge_players, unmerge_players
from hnstream.cli.commands.operation_log import print_operations
from hnstream.cli.commands.operations import OPERATION_COMMANDS
from hnstream.cli.commands.rate import rate_file
from hnstream.cli.commands.rebuild import rebuild_pools
from hnstream.cli.commands.replay import replay_topic
from hnstream.cli.commands.season import start_season
from hnstream.cli.commands.seed import import_seeds
from hnstream.cli.commands.send import send_file
from hnstream.cli.commands.serve import serve_pools
from hnstream.cli.commands.simulate import simulate_ladder
from hnstream.cli.commands.status import print_status
from hnstream.cli.commands.tune import tune_settings
from hnstream.cli.commands.void import void_games

COMMANDS = [
    adjust_points,
    compare_players,
    correct_games,
    create_backup,
    delete_pool,
    evaluate_file,
    export_pool,
    import_seeds,
    join_group,
    merge_players,
    print_centrality,
    print_operations,
    print_status,
    rate_file,
    rebuild_pools,
    replay_topic,
    restore_backup,
    send_file,
    serve_pools,
    simulate_ladder,
    start_demo,
    start_season,
    tune_settings,
    unmerge_players,
    void_games,
    *OPERATION_COMMANDS,
]
