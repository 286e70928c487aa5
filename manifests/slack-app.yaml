# Paste this at https://api.slack.com/apps, under "Create New App", "From a manifest".
display_information:
  name: gpus
  description: Which GPUs are free, who holds the rest, and why your job waits.
features:
  bot_user:
    display_name: gpus
    always_online: true
  app_home:
    home_tab_enabled: true
    messages_tab_enabled: true
    messages_tab_read_only_enabled: false
  shortcuts:
    - name: Find GPUs…
      type: global
      callback_id: find_gpus
      description: See where a job would fit
  slash_commands:
    - command: /gpus # keep it the same as `command` under [slack]
      description: Ask about the GPU clusters
      usage_hint: free 4 | busy | node NAME | queue | help
      should_escape: false
oauth_config:
  scopes:
    bot:
      - commands
      - chat:write
      - app_mentions:read # @gpus QUESTION
      - im:history # questions in direct messages
      - im:write # watches and nudges
      - channels:history # to find a notice whose delivery was unclear, rather than post it twice
      - groups:history # the same, in private channels
      - channels:read # for `gpus init` to find a channel by its name
      - files:write # the report's chart
      - files:read # a job's file that someone attaches to their question
      - users:read # each person's language; and to tell colleagues from outsiders, on Enterprise Grid and in shared channels
      # With `email_domain`, add users:read.email.
settings:
  socket_mode_enabled: true
  interactivity:
    is_enabled: true
  event_subscriptions:
    bot_events: [app_mention, app_home_opened, message.im]
