"""The one place where results become sentences, tables and plots, for the terminal and the page alike.

Each kind of result has a file: ``audit``, ``compare``, ``history`` and ``fit``. ``bias`` and ``correction``
have what several of them say. They give the ``blocks`` that ``page.html`` and the command line lay out.
"""
