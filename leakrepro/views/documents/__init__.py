"""Results as documents and pictures: Markdown, HTML, JUnit XML, PNG and SVG."""
