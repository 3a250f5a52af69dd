using System.Reflection;
using System.Runtime.ExceptionServices;
using System.ServiceModel;
using System.Xml;

namespace Waypost.Wcf.Dispatch;

/// <summary>
/// One message on its way through WCF, and what the hooks have seen of it. It has succeeded only if
/// its operation returned and WCF reported no error, so a hook that is missed never loses a call.
/// </summary>
internal sealed class Call(Library.OperationContext context) : IExtension<OperationContext>
{
    /// <summary>The name of the message property that holds the call.</summary>
    public const string Property = "Waypost.Call";

    [ThreadStatic]
    private static Call? _dispatching;

    private readonly object _lock = new();
    private readonly TaskCompletionSource<bool> _completion = new(TaskCreationOptions.RunContinuationsAsynchronously);
    private bool _hasBegun;
    private bool _isWithdrawn;
    private bool _hasReachedOperation;
    private bool _hasReturned;
    private Exception? _error;

    /// <summary>The call that WCF is working on in this thread.</summary>
    public static Call? Current => OperationContext.Current?.Extensions.Find<Call>() ?? _dispatching;

    public Library.OperationContext Context => context;

    /// <summary>Ends when .NET Framework has finished with a call that it has begun, including its transaction.</summary>
    public Task Completion => _completion.Task;

    /// <summary>Errors that WCF reports on this thread, before it has an operation context, belong to this call.</summary>
    public void Dispatch(Action dispatch)
    {
        _dispatching = this;
        try
        {
            dispatch();
        }
        finally
        {
            _dispatching = null;
        }
    }

    public void Attach(OperationContext owner)
    {
        lock (_lock)
        {
            _hasBegun = !_isWithdrawn ? true : throw new OperationCanceledException("the call has gone back to its queue");
        }

        owner.OperationCompleted += (_, _) => _completion.TrySetResult(true);
    }

    public void Detach(OperationContext owner)
    {
    }

    /// <summary>Waits for a call that has begun. Any other can no longer begin.</summary>
    public Task CompleteOrWithdrawAsync()
    {
        lock (_lock)
        {
            _isWithdrawn = !_hasBegun;
            return _hasBegun ? Completion : Task.CompletedTask;
        }
    }

    public void OperationReached()
    {
        lock (_lock)
        {
            _hasReachedOperation = true;
        }
    }

    public void OperationReturned()
    {
        lock (_lock)
        {
            _hasReturned = true;
        }
    }

    /// <summary>The first error counts, since later ones follow from it.</summary>
    public void Fail(Exception error)
    {
        lock (_lock)
        {
            _error ??= error switch
            {
                TargetInvocationException { InnerException: { } cause } => cause,

                // An inspector that copies or logs the message meets a bad body before the formatter does.
                XmlException when !_hasReachedOperation => new Library.PoisonException($"the body cannot be read: {error.Message}", error),
                _ => error,
            };
        }
    }

    public void ThrowUnlessSucceeded(CancellationToken stop)
    {
        lock (_lock)
        {
            if (!_hasBegun)
            {
                // A host that is closing turns calls away, which must not cost them an attempt.
                stop.ThrowIfCancellationRequested();
            }

            if (_error is not null)
            {
                ExceptionDispatchInfo.Capture(_error).Throw();
            }

            if (!_hasReturned)
            {
                throw _hasBegun ? new Library.PoisonException("no operation of the service takes this call") : new CommunicationException("WCF refused the call");
            }
        }
    }
}
