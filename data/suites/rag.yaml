# Each part of a RAG app, evaluated on its own and fed by the one before. First: python examples/rag_app.py
name: rag
base_url: http://127.0.0.1:8000
dataset: ../datasets/support.csv
targets:
  - id: rewriter
    endpoint: /rewrite
    request: {body: {question: "{{ input }}"}}
    response_path: query
    dataset: {path: ../datasets/support.csv, columns: {expected: keyword}}
    evaluation: {metrics: [{metric: contains, name: has_keyword}]}

  - id: retriever
    endpoint: /retrieve
    depends_on: {query: rewriter.query}
    request: {body: {query: "{{ query }}"}}
    response_path: documents[*].id
    dataset: {path: ../datasets/support.csv, columns: {expected: page}}
    evaluation: {metrics: [{metric: contains, name: has_page}]}

  - id: generator
    endpoint: /generate
    depends_on: {query: rewriter.query, documents: retriever.documents}
    request: {body: {query: "{{ query }}", documents: "{{ documents }}"}}
    response_path: answer
    evaluation: {metrics: [{metric: contains, name: correct, threshold: 0.7}]}
