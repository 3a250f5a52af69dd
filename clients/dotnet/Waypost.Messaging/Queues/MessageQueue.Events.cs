using System.ComponentModel;
using System.Diagnostics;

namespace Waypost.Messaging;

public delegate void ReceiveCompletedEventHandler(object sender, ReceiveCompletedEventArgs e);

public delegate void PeekCompletedEventHandler(object sender, PeekCompletedEventArgs e);

public sealed class ReceiveCompletedEventArgs(IAsyncResult result) : EventArgs
{
    public IAsyncResult AsyncResult => result;

    public Message Message => MessageQueue.Wait((Task<Message>)result);
}

public sealed class PeekCompletedEventArgs(IAsyncResult result) : EventArgs
{
    public IAsyncResult AsyncResult => result;

    public Message Message => MessageQueue.Wait((Task<Message>)result);
}

// The event-driven receive and peek: one message, or one error, for each Begin.
public partial class MessageQueue
{
    private CancellationTokenSource _closing = new();

    public event ReceiveCompletedEventHandler? ReceiveCompleted;

    public event PeekCompletedEventHandler? PeekCompleted;

    public ISynchronizeInvoke? SynchronizingObject { get; set; }

    public IAsyncResult BeginReceive() => BeginReceive(InfiniteTimeout);

    public IAsyncResult BeginReceive(TimeSpan timeout, object? stateObject = null, AsyncCallback? callback = null) =>
        Begin(ReceiveAsync(timeout, _closing.Token), stateObject, callback ?? (result => ReceiveCompleted?.Invoke(this, new(result))));

    public Message EndReceive(IAsyncResult asyncResult) => Wait((Task<Message>)asyncResult);

    public IAsyncResult BeginPeek() => BeginPeek(InfiniteTimeout);

    public IAsyncResult BeginPeek(TimeSpan timeout, object? stateObject = null, AsyncCallback? callback = null) =>
        Begin(PeekAsync(timeout, _closing.Token), stateObject, callback ?? (result => PeekCompleted?.Invoke(this, new(result))));

    public Message EndPeek(IAsyncResult asyncResult) => EndReceive(asyncResult);

    /// <summary>Ends each Begin that still waits, without an event. The queue can be used again.</summary>
    public void Close()
    {
        _wasRead = false;
        Interlocked.Exchange(ref _closing, new()).Cancel();
    }

    private Task<Message> Begin(Task<Message> reading, object? state, AsyncCallback callback)
    {
        var result = new TaskCompletionSource<Message>(state);
        void End(Task<Message> ended)
        {
            if (ended.IsCanceled)
            {
                result.SetCanceled();
                return;
            }

            _ = ended.Exception is { } error ? result.TrySetException(error.InnerExceptions) : result.TrySetResult(ended.Result);
            Raise(callback, result.Task);
        }

        reading.ContinueWith(End, TaskScheduler.Default);
        return result.Task;
    }

    private void Raise(AsyncCallback callback, IAsyncResult result)
    {
        try
        {
            if (SynchronizingObject is { InvokeRequired: true } owner)
            {
                owner.BeginInvoke(callback, [result]);
            }
            else
            {
                callback(result);
            }
        }
        catch (Exception error)
        {
            // As in System.Messaging, it does not end the program.
            Trace.TraceError($"a handler of {Path} threw: {error}");
        }
    }
}
