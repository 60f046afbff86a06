# Nested cross-validation with glmnet, outer folds side by side: MATRIX FOLDS OUTPUT.
suppressMessages(library(glmnet))
files <- commandArgs(TRUE)
folds <- read.delim(files[2], colClasses = c(sample = "character"))
classes <- c("character", rep("numeric", length(scan(files[1], "", nlines = 1, quiet = TRUE)) - 1))
x <- t(as.matrix(read.delim(files[1], row.names = 1, check.names = FALSE, colClasses = classes)))
x <- x[folds$sample, ]
y <- factor(folds$label)
one_hot <- diag(nlevels(y))[y, ]
shares <- 0.01^(0:29 / 29)
balanced <- function(labels) as.vector(1 / table(labels)[labels] / nlevels(labels))

# Samples x classes x penalties.
probabilities <- function(training, held_out, steps = 30) {
  own <- x[training, ]
  centre <- colMeans(own)
  own <- t(own) - centre
  spread <- sqrt(rowMeans(own^2))
  own <- t(own / spread)
  weights <- balanced(y[training])
  top <- max(abs(crossprod(own, weights * (one_hot[training, ] - 1 / nlevels(y))))) / 0.2
  fit <- suppressWarnings(glmnet(
    own, y[training], if (nlevels(y) == 2) "binomial" else "multinomial", weights,
    alpha = 0.2, lambda = 1.0001 * top * shares[1:steps], standardize = FALSE
  ))
  p <- predict(fit, t((t(x[held_out, ]) - centre) / spread), type = "response")
  if (nlevels(y) == 2) aperm(array(c(1 - p, p), c(dim(p), 2)), c(1, 3, 2)) else p
}

softmax <- function(scores) exp(scores) / rowSums(exp(scores))

# A slope and class offsets fitted to held-out probabilities, as megabase does.
calibrator <- function(held_out, training) {
  offsets <- function(line) if (nlevels(y) == 2) c(0, line[-1]) else line[-1]
  moved <- function(p, line) softmax(t(t(line[1] * log(p)) + offsets(line)))
  loss <- function(line) {
    right <- rowSums(moved(held_out, line) * one_hot[training, ])
    -sum(balanced(y[training]) * log(right)) + 0.05 / sum(training) * sum(line^2)
  }
  line <- optim(c(1, rep(0, if (nlevels(y) == 2) 1 else nlevels(y))), loss, method = "BFGS")$par
  function(p) moved(p, line)
}

outer_fold <- function(fold) {
  inner <- folds[[paste0("inner", fold)]]
  training <- inner >= 0
  held_out <- array(0, c(length(y), nlevels(y), 30))
  for (part in 0:4) {
    held_out[inner == part, , ] <- probabilities(training & inner != part, inner == part)
  }
  right <- apply(held_out * as.vector(one_hot), c(1, 3), sum)[training, ]
  best <- which.max(colSums(balanced(y[training]) * log(right)))
  calibrate <- calibrator(held_out[training, , best], training)
  p <- calibrate(probabilities(training, !training, best)[, , best])
  colnames(p) <- paste0("probability_", levels(y))
  data.frame(sample = folds$sample[!training], p, check.names = FALSE)
}

cores <- length(parallel::mcaffinity())
tables <- parallel::mclapply(0:4, outer_fold, mc.cores = max(cores, 1))
write.table(do.call(rbind, tables), files[3], sep = "\t", quote = FALSE, row.names = FALSE)
