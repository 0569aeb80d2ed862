"""On the submit host: a result as HTML pages, Markdown, JUnit XML and notifications."""
