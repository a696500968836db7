"""`af.fit`, its result, and the questions that span fits."""
