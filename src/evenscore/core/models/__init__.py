"""Users' models behind one protocol. Each library is imported only when it is needed."""
