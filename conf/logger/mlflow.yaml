name: mlflow
experiment: convsmith
tracking_uri: null  # MLFLOW_TRACKING_URI, or else MLflow's own default: mlflow.db in the working folder
group: null         # a tag; a sweep sets its folder's name
run_name: null      # made from the model, conv, head, data and seed
id: null            # set when the run starts, so that a resumed run stays one MLflow run
