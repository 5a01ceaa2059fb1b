repo:
  namespace: gabion
  api: v2.0
