"""Where alerts and weekly reports go."""

from agent_reach.resources.base import Resource


class Webhook(Resource):
    pass
