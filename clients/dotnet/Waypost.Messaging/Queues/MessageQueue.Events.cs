using System.ComponentModel;
using System.Diagnostics;

namespace Waypost.Messaging;

public delegate void ReceiveCompletedEventHandler(object sender, ReceiveCompletedEventArgs e);

public delegate void PeekCompletedEventHandler(object sender, PeekCompletedEventArgs e);

public class ReceiveCompletedEventArgs(IAsyncResult result) : EventArgs
{
    public IAsyncResult AsyncResult { get; set; } = result;

    public Message Message => MessageQueue.Wait((Task<Message>)AsyncResult);
}

public class PeekCompletedEventArgs(IAsyncResult result) : EventArgs
{
    public IAsyncResult AsyncResult { get; set; } = result;

    public Message Message => MessageQueue.Wait((Task<Message>)AsyncResult);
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
        Begin(closing => ReceiveAsync(timeout, closing), stateObject, callback ?? RaiseReceiveCompleted);

    public IAsyncResult BeginReceive(TimeSpan timeout, Cursor cursor, object? state, AsyncCallback? callback) =>
        Begin(closing => cursor.ReceiveAsync(timeout, null, closing), state, callback ?? RaiseReceiveCompleted);

    public Message EndReceive(IAsyncResult asyncResult) => Wait((Task<Message>)asyncResult);

    public IAsyncResult BeginPeek() => BeginPeek(InfiniteTimeout);

    public IAsyncResult BeginPeek(TimeSpan timeout, object? stateObject = null, AsyncCallback? callback = null) =>
        Begin(closing => PeekAsync(timeout, closing), stateObject, callback ?? RaisePeekCompleted);

    public IAsyncResult BeginPeek(TimeSpan timeout, Cursor cursor, PeekAction action, object? state, AsyncCallback? callback) =>
        Begin(closing => cursor.PeekAsync(timeout, action, closing), state, callback ?? RaisePeekCompleted);

    public Message EndPeek(IAsyncResult asyncResult) => EndReceive(asyncResult);

    /// <summary>Ends each Begin that still waits with <see cref="MessageQueueErrorCode.OperationCanceled"/>. The queue can be used again.</summary>
    public void Close()
    {
        _wasRead = false;
        Interlocked.Exchange(ref _closing, new()).Cancel();
    }

    private void RaiseReceiveCompleted(IAsyncResult result) => ReceiveCompleted?.Invoke(this, new(result));

    private void RaisePeekCompleted(IAsyncResult result) => PeekCompleted?.Invoke(this, new(result));

    private Task<Message> Begin(Func<CancellationToken, Task<Message>> read, object? state, AsyncCallback callback)
    {
        // The token is taken before the check, so a concurrent Dispose either cancels it or is noticed.
        // The error goes to the caller: as an event, it would spin a handler that always begins again.
        var closing = _closing.Token;
        RequireUndisposed();
        var result = new TaskCompletionSource<Message>(state);
        void End(Task<Message> ended)
        {
            _ = ended.IsCanceled ? result.TrySetException(new MessageQueueException(MessageQueueErrorCode.OperationCanceled, $"{Path} was closed during the wait"))
                : ended.Exception is { } error ? result.TrySetException(error.InnerExceptions)
                : result.TrySetResult(ended.Result);
            Raise(callback, result.Task);
        }

        read(closing).ContinueWith(End, TaskScheduler.Default);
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
