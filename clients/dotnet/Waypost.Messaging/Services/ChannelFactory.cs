using System.Reflection;
using Waypost.Messaging;
using Waypost.Messaging.Wire;

namespace Waypost.ServiceModel;

/// <summary>Makes clients for a contract. A call returns once it is on this machine's disk.</summary>
public sealed class ChannelFactory<TContract>(Endpoint endpoint) : IDisposable
    where TContract : class
{
    private readonly Contract _contract = Contract.Of(typeof(TContract));

    /// <summary>For the client endpoint of this contract in the program's app.config.</summary>
    public ChannelFactory()
        : this(ServiceConfiguration.OfProgram().Client(Contract.Of(typeof(TContract)).ConfigurationNames))
    {
    }

    /// <summary>For the client endpoint of this name in the program's app.config.</summary>
    public ChannelFactory(string endpointConfigurationName)
        : this(ServiceConfiguration.OfProgram().Client(endpointConfigurationName))
    {
    }

    /// <summary>By default the handler's node inside a handler, else <see cref="NodeConnection.Default"/>.</summary>
    public NodeConnection? Node { get; set; }

    public Endpoint Endpoint => endpoint;

    /// <summary>Threads can share a client, and it needs no closing.</summary>
    public TContract CreateChannel() => Proxy.Create<TContract>(Call);

    public void Close()
    {
    }

    public void Dispose() => Close();

    private Task? Call(MethodInfo method, object?[] values)
    {
        if (!_contract.Operations.TryGetValue(method, out var operation))
        {
            return null;
        }

        var envelope = new Envelope
        {
            Label = operation.Name,
            ContentType = JsonMessageFormatter.MediaType,
            BodyBase64 = operation.Write(values),
            Headers = Tracing.Headers(),
            Priority = (int)endpoint.Priority,
            TimeToBeReceived = endpoint.EffectiveTimeToLive,
            DeadLetterQueue = endpoint.DeadLetterQueue,
            Journal = endpoint.UseSourceJournal ? true : null,
        };
        var (message, context) = (new Message(envelope, null), OperationContext.Current);
        var queue = new MessageQueue(endpoint.Address, Node ?? context?.Node ?? NodeConnection.Default);
        var sending = Task.CompletedTask;
        if (context?.Node == queue.Node)
        {
            queue.Send(message, context.Transaction);
        }
        else
        {
            sending = queue.SendAsync(message, operation.CancellationIn(values));
        }

        if (operation.IsAsync)
        {
            return sending;
        }

        MessageQueue.Wait(sending);
        return null;
    }
}
